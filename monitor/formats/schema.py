"""All that a format needs to know about a model."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from functools import cached_property
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

from monitor import limits
from monitor.batch import UNSURE_WORD
from monitor.config.inputs import InputConfig
from monitor.config.model import ModelConfig
from monitor.errors import ConfigError, RefusedError, show
from monitor.names import loose, squeezed
from monitor.reference import Reference
from monitor.verdicts import Verdicts

LABEL_FIELDS = ("label", "judge_label")
FIELDS = ("timestamp", "segment", "id", "version", *LABEL_FIELDS, "entity_id", "sample_weight")
VERDICT_FIELDS = ("verdict", "confidence")  # read only where the reference has verdicts
# What tools write in an empty cell, in the loose spelling.
MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", "."))

AS_VERDICTS = (
    "A predicted class serves too, as `verdict` with any `confidence`, if the reference has the "
    "same. --verdict-column and --confidence-column (input.verdict, input.confidence) name those"
)
_AS_FLOAT = re.compile(r"-?\d+[.,]0")


@dataclass(frozen=True)
class Schema:
    classes: tuple[str, ...]
    positive: str | None = None  # the class of a single score
    version: str | None = None
    timezone: tzinfo = UTC
    input: InputConfig = field(default_factory=InputConfig)
    fields: tuple[str, ...] = FIELDS  # those that are read beside the scores
    reference: bool = False  # then each row needs a class as its label, and scores stay float64
    table: bool = False  # then a `label` beside a `score` is the true class, as a column is
    hard: bool = False  # then the reference has only predicted classes, and so must every row
    joins_labels: bool = True  # If not, a bad id is as good as none, and spoils no row.
    needs_times: bool = True  # The same for a bad timestamp.
    day_first: bool | None = None  # in dates such as 1/2/2027, if a whole file has shown it
    segments: frozenset[str] = frozenset()  # those that the reference or the config names
    later: tuple["Schema", ...] = ()  # the other versions'. Only their references differ
    multi_label: bool = False  # then each class is a yes-or-no question of its own
    # The questions that verdicts answer: places among a multi-label model's classes, or else 0.
    by_verdict: tuple[int, ...] = ()
    tables: tuple[Verdicts | None, ...] = ()  # for each question, once the reference is read

    @classmethod
    def of(
        cls, config: ModelConfig, reference: Reference | None, later: Sequence[Reference] = ()
    ) -> "Schema":
        first, *others = map(cls._of_version, config.each_version(), (reference, *later))
        segments = first.segments.union(*(each.segments for each in others))
        fields = max((each.fields for each in (first, *others)), key=len)
        return replace(first, segments=segments, fields=fields, later=tuple(others))

    @classmethod
    def _of_version(cls, config: ModelConfig, reference: Reference | None) -> "Schema":
        segments = frozenset(config.alert.segment_baselines)
        if reference is None:
            return replace(cls.with_classes(config, config.classes or ()), segments=segments)
        segments |= set(() if reference.segments is None else reference.segments)
        schema = cls.with_classes(config, reference.classes, multi_label=reference.multi_label)
        schema = schema.with_verdicts(at for at, table in enumerate(reference.tables) if table)
        return replace(schema, hard=reference.is_hard, segments=segments, tables=reference.tables)

    @classmethod
    def with_classes(
        cls, config: ModelConfig, classes: tuple[str, ...], *, multi_label: bool = False
    ) -> "Schema":
        named = {"positive_class": [config.positive_class], "input.names": config.input.names}
        for key, names in named.items():
            for name in names:
                if name is not None and name not in classes:
                    raise ConfigError(
                        f"{key} has {name!r}, which is not a class. Use one of {show([*classes])}."
                    )
        if multi_label and config.positive_class:
            raise ConfigError("a multi-label model has no positive_class. Remove it.")
        positive = None if multi_label else config.positive_class or natural_positive(classes)
        if config.input.positive_only and (positive is None or len(classes) != 2):
            raise ConfigError(
                "input.positive_only needs two classes and positive_class. Set that, or remove it."
            )
        zone = UTC if config.timezone == "UTC" else ZoneInfo(config.timezone)
        joins = config.labels.sampling is not None
        schema = cls(classes, positive, config.version, zone, config.input, joins_labels=joins)
        schema = replace(schema, multi_label=multi_label)
        return schema.without("version") if config.version is None else schema

    def with_verdicts(self, questions: Iterable[int]) -> "Schema":
        found, fields = tuple(questions), self.without(*VERDICT_FIELDS).fields
        return replace(self, by_verdict=found, fields=fields + (VERDICT_FIELDS if found else ()))

    @cached_property
    def questions(self) -> int:
        return len(self.classes) if self.multi_label else 1

    @cached_property
    def reads_verdicts(self) -> bool:
        return "verdict" in self.fields

    @cached_property
    def reads_scores(self) -> bool:
        return any(len(each.by_verdict) < self.questions for each in (self, *self.later))

    @cached_property
    def class_fields(self) -> Mapping[str, tuple[str, int]]:
        """For each key such as label_<class>, its field and its class."""
        return {
            f"{key}_{name}": (field, at)
            for field in (*LABEL_FIELDS, *VERDICT_FIELDS)
            if self.multi_label and field in self.fields
            for key in self.keys_of(field)
            for at, own in enumerate(self.classes)
            for name in (own, self.input.names.get(own, own))
        }

    def field_of(self, key: str) -> str:
        return self.class_fields[key][0] if key in self.class_fields else key

    @cached_property
    def all_fields(self) -> tuple[str, ...]:
        return (*self.fields, *self.class_fields)

    def without(self, *fields: str) -> "Schema":
        """The same, but these fields are left unread, so that they cannot spoil a row."""
        return replace(self, fields=tuple(name for name in self.fields if name not in fields))

    @cached_property
    def version_places(self) -> Mapping[str, int]:
        """A data frame may write the version 2 as 2.0. A row that names none is the first's."""
        places = {each.version or "": at for at, each in enumerate((self, *self.later))}
        return {"": 0} | {f"{name}.0": at for name, at in places.items()} | places

    @cached_property
    def positive_index(self) -> int:
        """Where a single score goes. Refuses if the model does not say."""
        if self.multi_label:
            raise RefusedError(
                "wrong_width", "one number per row, but the model is multi-label. Key it by class"
            )
        if len(self.classes) != 2:
            raise RefusedError(
                "wrong_width",
                f"one number per row, but the model has {len(self.classes)} classes. "
                f"Send every class's probability. {AS_VERDICTS}",
            )
        if self.positive is None:
            raise RefusedError(
                "wrong_width",
                f"one number per row, but of which of {show([*self.classes])}? Set positive_class "
                "(--positive-class). If these are predicted labels, send probabilities",
            )
        return self.classes.index(self.positive)

    @cached_property
    def paths(self) -> Mapping[str, str]:
        """The fields that the config has moved."""
        return {name: path for name in self.fields if (path := getattr(self.input, name))}

    def keys_of(self, field: str) -> tuple[str, ...]:
        """Where to look for a field, best first."""
        if field not in self.paths:
            return (field,)
        if field == "sample_weight" and self.reference:
            return field, self.paths[field]  # `choose` writes it from the named column.
        # Where the true label has been moved, a plain `label` may well be the predicted one.
        return (self.paths[field],) if field == "label" else (self.paths[field], field)

    @cached_property
    def spellings(self) -> tuple[tuple[str, ...], ...]:
        """The sets of names that a row's scores may stand under, best first."""
        own = tuple(self.input.names.get(name, name) for name in self.classes)
        prefixed = tuple(f"p_{name}" for name in self.classes)
        return (own, prefixed, self.classes) if self.input.names else (prefixed, own)

    def class_keys(self, record: Mapping[str, Any]) -> tuple[str, ...]:
        """The keys of a record that has a score for each class, in class order. Else none.

        A multi-label model's record may lack all but one of them.
        """
        for keys, all_keys in self._spelling_sets:
            if keys[0] in record and all_keys <= record.keys():
                return keys
        if not self.multi_label:
            return ()
        # Beside p_toxic, `toxic` may be the decision.
        found = {self.position(key): key for key in sorted(record, key=_is_prefixed)}
        keys = tuple(found.get(at, name) for at, name in enumerate(self.classes))
        return keys if found.keys() - {None} else ()

    @cached_property
    def _spelling_sets(self) -> list[tuple[tuple[str, ...], frozenset[str]]]:
        return [(keys, frozenset(keys)) for keys in self.spellings]

    @cached_property
    def pick(self) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
        """Takes the scores from a row that is keyed in the usual way, by class."""
        keys = [self.input.names.get(name, name) for name in self.classes]
        return itemgetter(*keys) if len(keys) > 1 else lambda row: (row[keys[0]],)

    @cached_property
    def positions(self) -> Mapping[str, int]:
        """The class of each key that a keyed row may have."""
        numbers = [str(index) for index in range(len(self.classes))]
        # With the classes 1 and 2, the key "0" must not make "1" mean two things.
        ranked = [numbers] if set(numbers).isdisjoint(self.classes) else []
        ranked += map(list, reversed(self.spellings))
        return {key: index for keys in ranked for index, key in enumerate(keys)}

    def position(self, name: Any) -> int | None:
        """The class that a score's name stands for, if any."""
        found = self.positions.get(name := str(name))
        if found is not None:
            return found
        return self.named(name) if self.multi_label else self.positions.get(self.class_name(name))

    def named(self, name: str) -> int | None:
        """The class of a multi-label model that has this name, however its words are divided."""
        exact, plain = self._places_by_name
        return exact[name] if name in exact else plain.get(squeezed(name[: limits.NAME_LENGTH]))

    @cached_property
    def _places_by_name(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {name: at for at, name in enumerate(self.classes)}
        exact |= {theirs: exact[name] for name, theirs in self.input.names.items() if name in exact}
        return exact, {squeezed(name): at for name, at in exact.items() if squeezed(name)}

    def class_name(self, label: str) -> str:
        """The class that a label means, though a tool wrote 1.0 or TRUE. Else the label."""
        return self._classes_by_label.get(label) or self._classes_by_label.get(loose(label), label)

    def segment_name(self, name: str) -> str:
        """A data frame writes 2 as 2.0 once its column has an empty cell. Both are one segment."""
        if self.reference or name in self.segments:
            return name
        whole = name[:-2] if _AS_FLOAT.fullmatch(name) else name
        return (
            f"{whole}.0" if f"{whole}.0" in self.segments and whole not in self.segments else whole
        )

    @cached_property
    def _classes_by_label(self) -> Mapping[str, str]:
        found = {loose(name): name for name in self.classes}
        if len(found) < len(self.classes):
            found = {}
        found |= {theirs: name for name, theirs in self.input.names.items()}
        return {UNSURE_WORD: UNSURE_WORD} | found | {name: name for name in self.classes}


def _is_prefixed(key: Any) -> bool:
    return str(key).startswith("p_")


def natural_positive(classes: Collection[str]) -> str | None:
    """The positive class of 0/1 and of false/true."""
    names = {loose(name): name for name in classes}
    if len(classes) == 2 and names.keys() in ({"0", "1"}, {"false", "true"}):
        return names.get("1") or names["true"]
    return None
