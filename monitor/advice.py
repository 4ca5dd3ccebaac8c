"""Where names leave a reference's columns unclear, find them by the data.

The label is a column that the scores predict, and not one that they determine, which would be the
model's own prediction. Scores also predict the model's inputs, but seldom as probabilities. And
once the other columns are allowed for, an input goes with the scores more, and the label less.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import scipy  # which loads each of its parts only when that is used

from monitor.arrays import Floats, Integers
from monitor.config.model import ModelConfig
from monitor.errors import Advice, AdviceError, ConfigError, ScoreError, show
from monitor.formats.schema import natural_positive
from monitor.formats.tables.classes import (
    MOST_CANDIDATES,
    find_label,
    find_spellings,
    possible_labels,
)
from monitor.formats.tables.columns import (
    Columns,
    possible_scores,
    row_classes,
    sampled_scores,
    winner_beside,
)
from monitor.formats.tables.files import first_table, name_of
from monitor.formats.tables.reference import read_labelled, read_reference
from monitor.formats.tables.table import MOST, SAMPLE_ROWS, Sample, find_column
from monitor.formats.tables.words import means_class, means_prediction, mentions_score, truth_rank
from monitor.names import loose
from monitor.reference import CLEAR, Reference, follows_scores, standard_errors

_CELLS = 2_000_000  # that are read, as the first rows of a sorted file may all have one label
_BINS, _FEATURES = 10, 50
# Calibrated scores have a `miss` near 0. Up to here, they pass for a column's probabilities.
_CALIBRATED = 0.15
_RIVAL = 0.7  # of the best candidate's gain in AUC over a half, which makes another good too
_COPY = 0.8  # a correlation
_TRIALS = 5  # of candidates, each of which reads the file


class Candidate(NamedTuple):
    """A reading of a label column and some scores, and how well it fits."""

    label: str
    columns: Columns
    classes: list[str]  # for a single score the negative, then the positive
    auc: float  # the mean over the classes
    miss: float  # the squared error of calibration, over the variance that the scores explain
    determined: bool
    is_input: bool
    groups: bytes  # the same for columns that divide the rows alike


def advised_reference(config: ModelConfig, frame: Any = None) -> Reference:
    """As `read_reference`, but a refusal of unclear columns has the settings that would work.

    It also refuses a `label` that follows from the scores, if another column is the true class.
    """
    source = config.reference if frame is None else frame
    try:
        reference = read_reference(config, frame)
    except AdviceError as error:
        raise AdviceError(error.finding, _advise(source, config)) from None
    plain = not (config.input.label or reference.multi_label or reference.verdicts)
    if not plain or not follows_scores(reference.scores, reference.labels):
        return reference
    with first_table(source, config.input) as table:
        label = find_label(sample := Sample(table), config)
        classes = {*map(loose, reference.classes)}
        others = {name for name in possible_labels(sample) if sample.kinds(name) <= classes} - {
            label
        }
    found = _advise(source, config) if others else []
    if advice := [
        each
        for each in found
        if each.settings["input"]["label"] in others and "verdict" not in each.settings["input"]
    ]:
        raise AdviceError(
            f"{name_of(source)}: {show(label)} follows from the scores, so it is the predicted "
            "class. If it is the true one after all, name it with --label-column (input.label in "
            "a config).",
            advice,
        )
    return reference


def _advise(source: Any, config: ModelConfig) -> list[Advice]:
    """Up to two sets of settings, each of which has given a sound reference."""
    label, found = None, []
    with suppress(ScoreError), first_table(source, config.input) as table:
        label = find_label(Sample(table), config)
    with suppress(ScoreError):
        found = _good(_candidates(source, config), label, given=bool(config.input.label))
    tried = filter(None, (_tried(each, source, config) for each in found[:_TRIALS]))
    return list(islice(tried, 2)) or _as_verdicts(source, config)


def _as_verdicts(source: Any, config: ModelConfig) -> list[Advice]:
    """Without scores, two columns may hold the same classes. Only names say which is the truth."""

    def truth(name: str) -> int:
        return 3 * (name == config.input.label) + truth_rank(name) - means_prediction(name)

    with suppress(ScoreError, ConfigError), first_table(source, config.input) as table:
        sample = Sample(table)
        columns = sorted(possible_labels(sample)[:MOST_CANDIDATES], key=truth, reverse=True)
        alike = [name for name in columns if sample.kinds(name) <= sample.kinds(columns[0])]
        if len(alike) < 2 or truth(label := alike[0]) == truth(verdict := alike[-1]):
            return []
        if not means_class(verdict):
            return []
        right = np.equal(sample.labels(label), sample.labels(verdict))
        given, said = {"label": label, "verdict": verdict}, show(verdict)
        for name in filter(sample.holds_probabilities, sample.names):
            if standard_errors(np.nan_to_num(sample.numbers(name)), right) > CLEAR:
                given, said = given | {"confidence": name}, f"{said}, with its {show(name)},"
                break
        inputs = msgspec.structs.replace(config.input, **given)
        read_labelled(source, msgspec.structs.replace(config, input=inputs))
        evidence = f"The verdict in {said} agrees with {show(label)} in {right.mean():.0%} of rows"
        return [Advice(evidence, {"input": given})]
    return []


def _tried(candidate: Candidate, source: Any, config: ModelConfig) -> Advice | None:
    """With the fewest settings that give this reading."""
    full, scores = _settings(candidate), candidate.columns.scores
    for given in ({"input": {"label": candidate.label}}, {"input": full["input"]}, full):
        with suppress(ScoreError, ConfigError):
            inputs = msgspec.structs.replace(config.input, **given["input"])
            trial = msgspec.structs.replace(config, **given | {"input": inputs})
            reference, columns, _ = read_labelled(source, trial)
            if columns and scores[0] in columns.scores:
                names = f"{show(columns.scores)[1:-1]} predict {show(candidate.label)}"
                return Advice(f"The scores in {names} with {_figure(reference)}", given)
    return None


def _figure(reference: Reference) -> str:
    scores, labels = reference.scores, reference.labels
    if scores.shape[1] > 2:
        return f"an accuracy of {np.mean(scores.argmax(axis=1) == labels):.0%}"
    high, low = scores[labels == 1, 1], scores[labels == 0, 1]
    return f"an AUC of {scipy.stats.mannwhitneyu(high, low).statistic / len(high) / len(low):.2f}"


def _candidates(source: Any, config: ModelConfig) -> list[Candidate]:
    """Each pair in which the scores plainly predict the label, within what the config says."""
    with first_table(source, config.input) as table:
        first = Sample(table)
        labels, scores = possible_labels(first)[:MOST_CANDIDATES], possible_scores(first)
        scores = [e for e in scores if not (e.is_single and winner_beside(first, e.scores[0]))]
        if config.input.logits:
            scores = [Columns([name]) for name in first.names if first.has_fractions(name)]
        scores = sorted(scores, key=lambda e: not mentions_score(e.scores[0]))[:MOST_CANDIDATES]
        if named := find_column(first.names, config.input.scores or ""):
            scores = [each for each in scores if each.scores == [named]]
        features = list(filter(first.is_numeric, first.names))[:_FEATURES]
        cells = {name: list[Any]() for e in scores for name in (*e.needed, *labels, *features)}
        whole = [name for name in cells if name not in labels]
        for chunk in table.chunks(whole, labels) if cells else ():
            for name, column in cells.items():
                more = chunk.columns[name]
                column += more.tolist() if isinstance(more, np.ndarray) else more
            if sum(map(len, cells.values())) > _CELLS:
                break
    sample = Sample(table, cells.__getitem__)
    coded = {name: _coded(sample, name, config) for name in labels} if cells else {}
    return [each for e in scores for each in _pairs(sample, e, coded, features, config)]


def _good(found: list[Candidate], label: str | None, *, given: bool) -> list[Candidate]:
    """The best, and any that is nearly as good.

    `label` is the column that is named like one, if any. Unless the user has `given` it, it yields
    if it follows from the scores and another column of the same classes fits them better.
    """
    own = [each for each in found if each.label == label]
    predictions = {each.label for each in found if each.determined}
    found = [each for each in found if each.label not in predictions]
    if label:
        doubted = [each for each in own if each.determined and not given]
        found = [each for each in found if any(_beats(each, other) for other in doubted)] or own
    found = [each for each in found if mentions_score(each.columns.scores[0])] or found
    found = [each for each in found if not each.is_input] or found
    if (least := min((each.miss for each in found), default=1)) < _CALIBRATED:
        found = [each for each in found if each.miss < max(least, 0) + _CALIBRATED / 3]
    gain = max((each.auc - 0.5 for each in found), default=0)
    # The scores of one class and of the other say the same. The plainer reading stays.
    distinct: dict[tuple[float, bytes], Candidate] = {}
    for each in sorted(found, key=lambda each: len(_settings(each))):
        if each.auc - 0.5 >= _RIVAL * gain:
            distinct.setdefault((round(each.auc, 3), each.groups), each)
    return sorted(distinct.values(), key=lambda each: -each.auc)


def _beats(one: Candidate, other: Candidate) -> bool:
    alike = one.columns == other.columns and [*map(loose, one.classes)] == [
        *map(loose, other.classes)
    ]
    return alike and (one.miss < other.miss or truth_rank(one.label) > 0)


def _settings(candidate: Candidate) -> dict[str, Any]:
    """The keys of a model's config that give this reading."""
    label, columns, classes = candidate[:3]
    if len(columns.scores) > 1:
        return {"input": {"label": label, "names": dict(zip(classes, columns.scores, strict=True))}}
    found: dict[str, Any] = {"input": {"label": label, "scores": columns.scores[0]}}
    if columns.nested:
        return found | {"classes": classes}
    plain = natural_positive(classes) == classes[1]
    return found if plain else found | {"positive_class": classes[1]}


def _coded(sample: Sample, name: str, config: ModelConfig) -> tuple[list[str], Integers]:
    """A column's classes, and each row's among them, or -1."""
    spellings = find_spellings(sample.cells(name), config)
    index = {key: at for at, key in enumerate(spellings)}
    return [*spellings.values()], np.array([index.get(key, -1) for key in sample.labels(name)])


def _pairs(
    sample: Sample,
    columns: Columns,
    labels: dict[str, tuple[list[str], Integers]],
    features: list[str],
    config: ModelConfig,
) -> Iterator[Candidate]:
    scores = sampled_scores(sample, columns)
    if columns.is_single:
        single = scipy.special.expit(scores) if config.input.logits else scores
        scores = np.c_[1 - single, single]
    usable = ((scores >= 0) & (scores <= 1)).all(axis=1)
    scores, width = scores[usable], scores.shape[1]
    ranks = scipy.stats.rankdata(scores, axis=0) / (len(scores) + 1)
    keys = row_classes(sample, columns)[0] if columns.nested else columns.scores
    others = np.nan_to_num(np.c_[np.ones(len(sample)), *map(sample.numbers, features)])[usable]
    for name, (classes, codes) in labels.items():
        known = (codes := codes[usable]) >= 0
        counts = np.bincount(codes[known], minlength=len(classes))
        if not (MOST * width <= len(classes) <= width and counts.all()):
            continue
        codes, rows = codes[known], int(known.sum())
        own = ranks if known.all() else scipy.stats.rankdata(scores[known], axis=0) / (rows + 1)
        # The AUC of each class for each column follows from its rows' mean rank there.
        means = np.column_stack([np.bincount(codes, each) for each in own.T]) / counts[:, None]
        aucs = 0.5 + (means - 0.5) * ((rows + 1) / (rows - counts))[:, None]
        places = scipy.optimize.linear_sum_assignment(aucs, maximize=True)[1]
        auc = aucs[np.arange(len(classes)), places]
        if np.mean((auc - 0.5) / np.sqrt((rows + 1) / (12 * counts * (rows - counts)))) < CLEAR:
            continue
        by_place = dict(zip(places.tolist(), classes, strict=True))
        unseen = keys if len(keys) == width else list(map(str, range(width)))
        yield Candidate(
            name,
            columns,
            [by_place.get(at) or loose(unseen[at]) for at in range(width)],
            float(auc.mean()),
            _miss(scores[known], own, places[codes]),
            follows_scores(scores[known], places[codes]),
            width == 2 and _is_input(codes, own[:, 1], others[known]),
            np.unique(codes, return_index=True)[1][codes].tobytes(),
        )


def _is_input(codes: Integers, ranks: Floats, others: Floats) -> bool:
    """Whether the partial correlation, given the other columns, is plainly above the simple one."""
    step = len(codes) // SAMPLE_ROWS + 1
    pair, others = np.c_[codes, ranks][::step], scipy.stats.rankdata(others[::step], axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        simple = np.abs(np.corrcoef(pair.T, others.T)[:2])
        # A copy of either would leave nothing to compare, and the prediction is nearly one.
        others = others[:, ~(simple[:, 2:].max(axis=0) > _COPY)]
        partial = np.corrcoef((pair - others @ np.linalg.lstsq(others, pair)[0]).T)
    return bool(abs(partial[0, 1]) > simple[0, 1] + 1 / np.sqrt(len(pair)))


def _miss(scores: Floats, ranks: Floats, labels: Integers) -> float:
    """The Brier score's reliability over its resolution (Murphy, 1973), less what chance adds."""
    error = explained = 0.0
    for column, (score, rank) in enumerate(zip(scores.T, ranks.T, strict=True)):
        bins, hits = (rank * _BINS).astype(int), labels == column
        rows = np.maximum(np.bincount(bins), 1)
        seen, said = np.bincount(bins, hits) / rows, np.bincount(bins, score) / rows
        error += np.sum(rows * (seen - said) ** 2 - said * (1 - said))
        explained += np.sum(np.bincount(bins) * (seen - hits.mean()) ** 2)
    return float(error / max(explained, 1e-9))
