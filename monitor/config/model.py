"""Settings of one model."""

import math
import zoneinfo
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from monitor import limits
from monitor.config.inputs import InputConfig
from monitor.config.sources import SourceConfig
from monitor.config.values import DAY, Duration, Mix, Name, Section, check_mix

Sampling = Literal["random", "by_score", "queue"]
MONTH = Duration(30 * DAY)


class AlertConfig(Section, frozen=True):
    tolerance: Annotated[float, msgspec.Meta(ge=1, le=1000)] = 1.25
    false_alarm_every: Duration = MONTH
    baseline: Mix | None = None
    segment_baselines: dict[Name, Mix] = {}  # noqa: RUF012 (msgspec copies it)
    cycle: Duration | None = None

    def __post_init__(self) -> None:
        check_mix("baseline", self.baseline)
        for segment, mix in self.segment_baselines.items():
            check_mix(f"segment_baselines.{segment}", mix)
        if 0.0 in (self.cycle, self.false_alarm_every):
            raise ValueError("cycle and false_alarm_every must be longer than 0s")


class LabelsConfig(Section, frozen=True):
    sampling: Sampling | None = None
    delay: Duration = msgspec.field(default_factory=Duration)
    horizon: Duration = MONTH
    per_day: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 100  # rows that the queue draws
    judge_per_day: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0  # and those for a judge

    def __post_init__(self) -> None:
        if self.delay >= self.horizon:
            raise ValueError("rows would stop waiting before their labels come. Raise horizon")

    def is_drawn(self, *, by_judge: bool) -> bool:
        """Whether the queue chooses the rows, so that labels on any others do not count."""
        return self.sampling == "queue" and (self.judge_per_day > 0 or not by_judge)


class ModelConfig(Section, frozen=True):
    reference: Path | None = None
    history: Path | None = None
    calibration: Literal["auto", "bcts", "none"] = "auto"
    window: str = "auto"
    interval: Duration = msgspec.field(default_factory=lambda: Duration(10))
    min_rows: Annotated[int, msgspec.Meta(ge=1)] | None = None
    stale_after: str = "auto"
    timezone: str = "UTC"
    alert: AlertConfig = msgspec.field(default_factory=AlertConfig)
    classes: Annotated[tuple[Name, ...], msgspec.Meta(max_length=limits.CLASSES)] | None = None
    training_prior: Mix | None = None
    version: Name | None = None
    versions: dict[Name, Path] = {}  # noqa: RUF012 (msgspec copies it)
    positive_class: Name | None = None
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    labels: LabelsConfig = msgspec.field(default_factory=LabelsConfig)
    input: InputConfig = msgspec.field(default_factory=InputConfig)
    sources: tuple[SourceConfig, ...] = ()

    def __post_init__(self) -> None:
        check_mix("training_prior", self.training_prior)
        if self.versions and (self.reference or self.version):
            raise ValueError("versions stands in place of reference and version. Remove those")
        if len(self.versions) > limits.VERSIONS:
            raise ValueError(f"versions has over {limits.VERSIONS} entries. Remove the retired")
        if not self.references and not (
            self.training_prior and self.classes and self.calibration == "none"
        ):
            raise ValueError(
                "no reference is given. Name a file of labelled scores or, for scores known to "
                "be calibrated, set classes, training_prior and calibration: none"
            )
        if self.classes is not None and not 2 <= len(set(self.classes)) == len(self.classes):
            raise ValueError("classes must list two or more names, each once")
        if self.interval < 0.01:
            raise ValueError("interval must be 10ms or longer")
        if 0 in (self.window_rows, self.window_seconds, self.stale_seconds):
            raise ValueError("window and stale_after must be above 0")
        if self.timezone != "UTC" and self.timezone not in zoneinfo.available_timezones():
            raise ValueError(f"timezone {self.timezone!r} is unknown. Write one like Europe/Paris")

    @property
    def references(self) -> list[Path]:
        """Each version's."""
        return [self.reference] if self.reference else list(self.versions.values())

    def each_version(self) -> list["ModelConfig"]:
        """The config as it would be for each version alone."""
        return [
            msgspec.structs.replace(self, versions={}, version=name, reference=path)
            for name, path in self.versions.items()
        ] or [self]

    @property
    def window_rows(self) -> int | None:
        return int(self.window) if self.window.replace("_", "").isdecimal() else None

    @property
    def window_seconds(self) -> float | None:
        if self.window == "auto" or self.window_rows is not None:
            return None
        return _duration("window", self.window, "auto, a number of rows, or a duration like 1h")

    @property
    def stale_seconds(self) -> float | None:
        if self.stale_after == "auto":
            return None
        return _duration("stale_after", self.stale_after, "auto, or a duration like 15m")

    @property
    def max_age(self) -> float:
        """Seconds after which no window can hold a row."""
        if self.window_rows is not None:
            return math.inf
        age, cycle = self.window_seconds or MONTH, self.alert.cycle
        return math.ceil(age / cycle) * cycle if cycle else age


def _duration(key: str, text: str, forms: str) -> float:
    try:
        return Duration.parse(text)
    except ValueError:
        raise ValueError(f"{key} is {text!r}. Write {forms}") from None
