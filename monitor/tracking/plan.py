"""What a tracker is to do: a model's config, resolved against its reference."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from monitor.arrays import Floats
from monitor.config.model import ModelConfig
from monitor.quantify.quantifier import Labelled, Quantifier
from monitor.tracking.span import Span


class Baseline(NamedTuple):
    mix: Floats
    counted_from: float  # the labels behind it; infinite for one that the user gave


class Identity(msgspec.Struct, frozen=True):
    """What gives stored scores their meaning."""

    classes: tuple[str, ...]
    positive: str | None
    version: str | None
    reference: str  # a digest of its content

    def continues(self, earlier: "Identity") -> bool:
        if set(self.classes) != set(earlier.classes):
            return False
        if self.positive and earlier.positive and self.positive != earlier.positive:
            return False
        if self.version and earlier.version:
            return self.version == earlier.version
        return self.reference == earlier.reference


@dataclass(frozen=True)
class Plan:
    name: str
    config: ModelConfig
    identity: Identity
    quantifier: Quantifier
    span: Span
    min_rows: int
    sample_rows: int
    baselines: dict[str, Baseline]  # by segment; "" is the whole
    segment_references: dict[str, Labelled]
    # False for a heap of rows, such as a file sorted by label, where "recent" means nothing.
    in_time_order: bool = True

    @property
    def false_alarm_chance(self) -> float:
        """The budget of one tick."""
        return min(self.config.interval / self.config.alert.false_alarm_every, 0.05)
