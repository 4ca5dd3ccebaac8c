"""The unit of change to a tracker. A stored run of entries rebuilds it."""

import zlib
from dataclasses import dataclass

import msgspec
import numpy as np

from monitor.arrays import Integers, Mask
from monitor.batch import Rejection
from monitor.tracking.rows import Labels, Rows, Waiting


def source_kind(source: str) -> str:
    """http, file, redis or kafka: what a source's identity has before any colon."""
    return source.partition(":")[0]


def source_code(source: str) -> int:
    """What rows keep of their source's identity: enough to tell one model's few sources apart."""
    return zlib.crc32(source.encode(errors="replace")) & 0xFFFF


class Entry(msgspec.Struct, omit_defaults=True):
    rows: Rows | None = None
    waiting: Waiting | None = None
    labels: Labels | None = None
    segments: dict[str, int] = msgspec.field(default_factory=dict)  # codes newly given
    # Additions to `rows.<source>`, `rejected.<reason>`, `labels.<outcome>` and `past_segment_cap`.
    counts: dict[str, int] = msgspec.field(default_factory=dict)

    def reordered(self, order: list[int]) -> "Entry":
        """With class `order[i]` moved to position i."""
        # The last place keeps UNLABELLED, which is -1, as it is.
        moved = np.append(np.argsort(order), -1).astype(np.int16)
        rows, waiting, labels = self.rows, self.waiting, self.labels
        return Entry(
            rows and rows.replace(scores=rows.scores[:, order]),
            waiting
            and waiting.replace(scores=waiting.scores[:, order], truths=moved[waiting.truths]),
            labels and labels.replace(truths=moved[labels.truths]),
            self.segments,
            self.counts,
        )


@dataclass(frozen=True, slots=True)
class Receipt:
    """What became of a batch, for answering each of its messages."""

    entry: Entry
    accepted: Integers  # each accepted row's message
    rejections: tuple[Rejection, ...]
    labels: Integers | None = None  # each accepted label's message
    joined: Mask | None = None
    refused_labels: tuple[Rejection, ...] = ()
