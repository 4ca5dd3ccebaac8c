"""What gives stored scores their meaning, and when two models are the same one."""

import msgspec
import numpy as np
from xxhash import xxh3_128

from monitor.arrays import Integers
from monitor.hashing import combine, row_sums, text_keys
from monitor.reference import Reference

SKETCH_ROWS = 1024


class Identity(msgspec.Struct, frozen=True):
    classes: tuple[str, ...]
    positive: str | None
    version: str | None
    reference: str  # a digest of its scores and labels, then any of its weights and entities
    # The lowest hashes of its rows: a sample that is the same for any file that holds them.
    sketch: bytes = b""
    verdicts: str = ""  # a digest of the table that gave the scores, if one did

    @classmethod
    def of(
        cls,
        classes: tuple[str, ...],
        positive: str | None,
        version: str | None,
        reference: Reference | None,
    ) -> "Identity":
        """The same for the same rows, whatever the order of rows and columns, or the format."""
        if reference is None:
            return cls(classes, positive, version, "")
        order = np.argsort(reference.classes)
        labels = order.argsort()[reference.labels]
        unsorted = row_sums(np.c_[reference.scores[:, order].astype(np.float32), labels])
        rows = np.sort(unsorted)
        digest = xxh3_128(rows.tobytes()).hexdigest()
        columns = [] if reference.weights is None else [row_sums(reference.weights[:, None])]
        columns += [] if reference.entities is None else [text_keys(reference.entities.tolist())]
        if columns:
            digest += f" {combine(unsorted, *columns).sum():x}"
        # Equal rows are numbered, so that how many there are counts too.
        turns = (np.arange(len(rows)) - rows.searchsorted(rows)).astype(np.uint64)
        sketch = np.sort(combine(rows, turns))[:SKETCH_ROWS].astype("<u8").tobytes()
        table = reference.verdicts.digest if reference.verdicts else ""
        return cls(classes, positive, version, digest, sketch, table)

    def continues(self, earlier: "Identity") -> bool:
        """Whether scores stored under `earlier` mean the same under this."""
        if set(self.classes) != set(earlier.classes) or self.verdicts != earlier.verdicts:
            return False
        if self.positive and earlier.positive and self.positive != earlier.positive:
            return False
        if self.version and earlier.version:
            return self.version == earlier.version
        # Weights change what is learnt from the rows, but not which model scored them.
        same = self.reference.partition(" ")[0] == earlier.reference.partition(" ")[0]
        return same or self.is_part_of(earlier) or earlier.is_part_of(self)

    def is_part_of(self, other: "Identity") -> bool:
        """Whether the other's reference has all of this one's rows, and more."""
        if not self.sketch or not other.sketch:
            return False
        mine, theirs = self._hashes(), other._hashes()
        both_reach = min(_reach(mine), _reach(theirs))
        mine, theirs = mine[mine <= both_reach], theirs[theirs <= both_reach]
        shared = len(np.intersect1d(mine, theirs))
        # A file that is cut short may end in half a row.
        return len(mine) - 1 <= shared < len(theirs) and shared > 1 and len(mine) < len(theirs)

    def _hashes(self) -> Integers:
        return np.frombuffer(self.sketch, "<u8")


def _reach(sketch: Integers) -> int:
    """The hash up to which a sketch has every row of its reference."""
    return int(sketch[-1]) if len(sketch) == SKETCH_ROWS else 2**64 - 1
