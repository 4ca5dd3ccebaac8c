"""One segment's report: its window's estimate, its audit, and how its alerts stand."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.alerts.attribution import Part, account_for
from monitor.alerts.detector import Move
from monitor.arrays import Floats
from monitor.config.values import DAY, HOUR, spell_duration
from monitor.labels.findings import accuracy_change, agreement, labels_to_halve
from monitor.ledger import evidence
from monitor.ledger.calendar import local, week_hours
from monitor.ledger.stretches import Stretches
from monitor.quantify.estimator import Estimates
from monitor.quantify.interval import Shares
from monitor.report import ClassReport, Report, State
from monitor.rows import Rows
from monitor.tracking.reading import Asked, Audited, Reading, read_audit, read_windows
from monitor.tracking.segment import WEEK, Segment, SegmentState
from monitor.tracking.stream import Stream
from monitor.tracking.usual_shares import band

_CHANGE = ("accuracy_change", "accuracy_change_lower", "accuracy_change_upper")


class Recent(NamedTuple):
    """A class's share during its move."""

    share: float
    lower: float
    upper: float
    start: float
    end: float | None


class Figures(NamedTuple):
    """All that is worked out for a report."""

    state: State
    reason: str | None = None
    rows: Rows | None = None
    reading: Reading | None = None
    audited: Audited | None = None
    recent: dict[str, Recent] = {}  # noqa: RUF012 (never changed)
    usual: Shares | None = None
    attribution: tuple[str | None, tuple[str, ...]] = (None, ())
    of_labels: dict[str, Any] = {}  # noqa: RUF012 (further fields of the report)
    versions: tuple["Figures", ...] = ()  # where the config has `versions`

    @property
    def unreached(self) -> float:
        """The share of the rows for which no label speaks."""
        if self.reading:
            return float(self.reading.estimate.unreached)
        return float(self.audited.audit.beyond[0, 0]) if self.audited else 0


def ask(stream: Stream, names: Sequence[str], now: float) -> Iterator[Asked]:
    """Of the present, with the labels of the buckets that are still open."""
    for name, rows in zip(names, stream.rows_of(names), strict=True):
        segment = stream.segment(name)
        buckets = stream.all_buckets(name) if segment.model.labels.sampling else None
        yield Asked(segment, rows, segment.past(buckets), now)


def ask_earlier(stream: Stream, name: str, times: Iterable[float]) -> Iterator[Asked]:
    """Of times since the last tick. Later rows and buckets are left aside."""
    segment = stream.segment(name)
    buckets = segment.ledger.buckets
    for closed, run in groupby(times, partial(buckets.times.searchsorted, side="right")):
        past = segment.past(buckets[:closed] if closed < len(buckets) else buckets)
        yield from (Asked(segment, stream.rows_at(name, time), past, time) for time in run)


def work_out(stream: Stream, asked: Sequence[Asked]) -> list[Figures]:
    due = [
        at
        for at, (segment, rows, _, now) in enumerate(asked)
        if now <= segment.stale_at and rows.count() >= segment.model.min_rows
    ]
    readings = dict(zip(due, read_windows(stream, [asked[at] for at in due]), strict=True))
    none: tuple[Reading | None, dict[int, Reading]] = None, {}
    found: list[Figures] = []
    for (segment, past), places in groupby(
        range(len(asked)), lambda at: (asked[at].segment, asked[at].past)
    ):
        run = [(_figures(asked[at], *readings.get(at, none)), asked[at].now) for at in places]
        found += with_alerts(stream, segment, past, run)
    return found


def _figures(asked: Asked, reading: Reading | None, parts: dict[int, Reading]) -> Figures:
    (segment, rows, past, now), model = asked, asked.segment.model

    def figures(rows: Rows, reading: Reading | None, past: Stretches) -> Figures:
        if now > segment.stale_at:
            silence = now - (segment.state.traffic.heard or now)
            sent = "verdicts" if model.quantifier.profile.of_verdicts else "scores"
            found = Figures("stale", f"no {sent} for {spell_duration(silence)}")
        elif (count := rows.count()) < model.min_rows or not reading:
            needed = f"the window has {count} of the {model.min_rows} rows needed"
            found = Figures("too_few_rows", needed)
        elif reading.estimate.refused:
            found = Figures("error", reading.estimate.refusal)
        else:
            found = Figures("ok", _waiting_for_a_cycle(segment, now), reading=reading)
        found = found._replace(rows=rows, audited=read_audit(segment, past, now))
        return found._replace(of_labels=_of_labels(segment, found, past, now))

    found, versions = figures(rows, reading, past), list[Figures]()
    for code in segment.codes if model.config.versions else ():
        own = figures(rows[rows.versions == code], parts.get(code), past.of_version(code))
        if past.sampling and versions and not any(each.unreached for each in (own, versions[0])):
            due = past.complete(now, model.labels.delay)
            change = accuracy_change(past, segment.codes[0], code, due) or ()
            own.of_labels.update(zip(_CHANGE, change, strict=False))
        versions.append(own)
    return found._replace(versions=tuple(versions)) if versions else found


def _of_labels(segment: Segment, found: Figures, past: Stretches, now: float) -> dict[str, Any]:
    buckets, rows, fields = past.buckets, found.rows, dict[str, Any]()
    if past.sampling and buckets.has_judge:
        newest = buckets.between(float(rows.times[0]) if rows else now, math.inf)
        fields["judge_labels"] = round(newest.judged.labels.sum())
        fields["judge_agreement"], fields["judge_reason"] = agreement(past, segment.lead.pairs)
    if found.reading and rows:
        rows_a_day = None
        if segment.model.in_time_order:
            # A stream's first rows may have come at once, so they count as a whole day's.
            first = int(buckets.times.searchsorted(now - WEEK))
            seconds = now - min([float(rows.times[0]), *buckets.starts[first : first + 1]])
            days = max(seconds, HOUR if len(buckets) > first + 1 else DAY) / DAY
            rows_a_day = max(past.rows_before[-1] - past.rows_before[first], rows.count()) / days
        fields["labels_to_halve"] = labels_to_halve(
            found.reading.estimate, rows.count(), rows_a_day
        )
    return fields


def with_alerts(
    stream: Stream, segment: Segment, past: Stretches, run: Sequence[tuple[Figures, float]]
) -> list[Figures]:
    """For figures of several times, between which no bucket has closed."""
    model, moves, buckets = segment.model, segment.state.unusual.moves, past.buckets
    if not len(buckets):
        return [found for found, _ in run]
    recent = [_recent(segment, found.reading, past, now) for found, now in run]
    if not (usual := segment.usual):
        return [found._replace(recent=own) for (found, _), own in zip(run, recent, strict=True)]

    window = first = int(
        model.span.firsts(buckets.times, past.rows_before, np.array([len(buckets)]))[0]
    )
    nows = np.array([now for _, now in run])
    starts, counts = np.array(
        [(each.rows.times[0], each.rows.count()) if each.rows else (now, 0) for each, now in run]
    ).T
    if moves:  # Its figure is set beside what is usual for its own hours.
        starts[:] = max(move.grew_from for move in moves.values())
        first = min(int(buckets.times.searchsorted(starts[0], "right")), len(buckets) - 1)
        counts[:] = buckets.rows[first:].sum()
    sums = buckets.sums[first:]
    worth = sums.evidence.sum(dtype=float) ** 2 / (sums.evidence_weights.sum(dtype=float) + 1e-300)
    counts = np.maximum(counts, model.min_rows) * min(worth / buckets.rows[first:].sum(), 1)
    latest = [
        each.reading.estimate if each.reading else past.estimate_one(window, len(buckets), None)
        for each, _ in run
    ]
    estimates = Estimates._make(map(np.array, zip(*latest, strict=True)))
    bands = band(usual, segment.lead, starts, nows, np.maximum(counts, 1), estimates)

    figures = []
    for at, (found, now) in enumerate(run):
        found = found._replace(recent=recent[at], usual=Shares(*(each[at] for each in bands)))
        if moves and not segment.name and found.rows and len(stream.ledgers) > 1:
            cause = _attribution(stream, segment, found.rows, moves, starts[at], now)
            found = found._replace(attribution=cause)
        figures.append(found)
    return figures


def _recent(
    segment: Segment, reading: Reading | None, past: Stretches, now: float
) -> dict[str, Recent]:
    model, state, times = segment.model, segment.state, past.buckets.times
    spans = {name: (move.began, None) for name, move in state.shift.moves.items()}
    spans |= {name: (move.grew_from, None) for name, move in state.unusual.moves.items()}
    if not (shown := dict[str, tuple[float, float | None]](spans or segment.just_ended)):
        return {}
    complete, recent = past.complete(now, model.labels.delay) if past.sampling else 0, {}
    for name, (start, end) in shown.items():
        if reading and not model.in_time_order:  # No row of a heap is newer than another.
            found = reading.estimate
        else:
            first, last = times.searchsorted([start, end or math.inf], "right").tolist()
            first = min(first, len(times) - 1)
            found = past.estimate_one(first, max(last, first + 1), complete)
        share, lower, upper = (float(each[model.classes.index(name)]) for each in found.shares)
        recent[name] = Recent(share, lower, upper, start, end)
    return recent


def _attribution(
    stream: Stream, whole: Segment, rows: Rows, moves: dict[str, Move], began: float, now: float
) -> tuple[str | None, tuple[str, ...]]:
    """From the window's rows since the change began, and each segment's ledger before it."""
    usual, lead, classes = whole.usual, whole.lead, whole.model.classes
    assert usual
    if not len(rows := rows.between(began, math.inf)):
        return None, ()
    watched = evidence.watched(lead).tolist()
    scores, weights = np.empty(rows.scores.shape), rows.copies * rows.weights
    for code, members in rows.by_version():
        scores[members] = stream.window.quantifiers[code].profile.scores_of(
            rows.calibrated[members]
        )
    hours = week_hours(local(rows.times, usual.zone))
    expected = (
        evidence.expit(usual.level.mean[:, None] + usual.offsets[:, hours])
        @ weights
        / weights.sum()
    )
    observed = weights @ scores[:, watched] / weights.sum()
    moved = np.abs(np.arcsin(np.sqrt(observed.clip(0, 1))) - np.arcsin(np.sqrt(expected)))
    at = int((moved * [classes[k] in moves for k in watched]).argmax())
    k, start = watched[at], min(move.began for move in moves.values())

    def earlier(name: str) -> tuple[float, float]:
        buckets = stream.ledgers[name].buckets
        sums = buckets.between(start - max(WEEK, 4 * (now - start)), start).sums
        weight = float(sums.weight.sum(dtype=float))
        return weight, float(sums.scores[:, k].sum(dtype=float)) / weight if weight else float(
            expected[at]
        )

    (total, level), parts, by_name = earlier(""), {}, dict(stream.by_name(rows))
    shift = evidence.logit(expected[at]) - evidence.logit(np.array(level))
    for name in filter(None, stream.ledgers):
        weight, before = earlier(name)
        own = by_name.get(name, slice(0))
        if (traffic := float(weights[own].sum() / weights.sum())) or weight:
            mean = float(np.average(scores[own, k], weights=weights[own])) if traffic else before
            usually = float(evidence.expit(evidence.logit(np.array(before)) + shift))
            parts[name] = Part(traffic, mean, weight / (total or math.inf), usually)
    return account_for(Part(1, float(observed[at]), 1, float(expected[at])), parts)


def _waiting_for_a_cycle(segment: Segment, now: float) -> str | None:
    cycle, first = segment.model.config.alert.cycle, segment.state.traffic.first_score
    if cycle and segment.baseline and segment.model.in_time_order and now - first < cycle:
        return f"the shift alert is waiting for a whole cycle of {spell_duration(cycle)}"
    return None


def report(segment: Segment, now: float, found: Figures, place: int | None = None) -> Report:
    """With a `place`, it is of that version. Of the alerts, only a misfit is a version's own."""
    model, kept, names = segment.model, segment.state, list(segment.model.config.versions)
    reasons = {code: each for code, each in kept.misfits.items() if each.since}
    misfits = {at: reasons[code] for at, code in enumerate(segment.codes) if code in reasons}
    if place is not None:
        kept, names = SegmentState(traffic=kept.traffic), []
        misfits = {at: each for at, each in misfits.items() if at == place}
    quantifier = model.versions[place or 0].quantifier
    has_shift = bool(segment.baseline) and place is None
    reading = found.reading
    audited = found.audited
    rows = found.rows

    def timed(seconds: float | None) -> datetime | None:
        return datetime.fromtimestamp(seconds, UTC) if seconds and model.in_time_order else None

    estimate, performance = reading and reading.estimate, audited and audited.audit.performance(0)
    labelled = audited if quantifier.reference else model.labels.sampling
    misfit = True if misfits else False if quantifier.can_misfit or labelled else None
    basis = estimate.basis if estimate else None
    shared: dict[str, Any] = {"rows": rows.count() if rows else 0, "basis": basis, "misfit": misfit}
    moves, last_score = kept.unusual.moves.values(), kept.traffic.last_score
    return Report(
        model=model.name,
        segment=segment.name,
        time=datetime.fromtimestamp(now, UTC),
        state=found.state,
        reason=found.reason,
        weighted_by=model.config.input.sample_weight,
        rejected_share=None
        if rows is None or place is not None
        else _rejected_share(segment, rows, now),
        window_start=timed(float(rows.times[0]) if rows else None),
        last_score=timed(float(rows.times[-1]) if rows and (last_score or 0) > now else last_score),
        last_estimate=timed(now if reading else kept.last_estimate),
        unusual=bool(moves) if kept.has_usual else None,
        unusual_since=timed(kept.unusual.since),
        unusual_from=timed(max((move.grew_from for move in moves), default=None)),
        unusual_reason=found.attribution[0] or (segment.lacking() if place is None else None),
        unusual_segments=found.attribution[1],
        shift=bool(kept.shift.since) if has_shift else None,
        shift_since=timed(kept.shift.since),
        misfit_since=timed(min((each.since or 0 for each in misfits.values()), default=None)),
        misfit_reason="; ".join(
            f'in version "{names[at]}", {each.reason}' if names else f"{each.reason}"
            for at, each in misfits.items()
        )
        or None,
        change_points=kept.change_points,
        last_change=timed(kept.last_change),
        divergence=float(np.abs(estimate.prevalence - quantifier.training_prior).sum() / 2)
        if estimate
        else None,
        expected_accuracy=reading.expected.accuracy if reading and reading.expected else None,
        em_iterations=reading.iterations if reading else None,
        em_converged=reading.converged if reading else None,
        audit_start=timed(audited.start if audited else None),
        audit_end=timed(audited.end if audited else None),
        audit_labels=round(audited.audit.labels.labels[0, 0]) if audited else None,
        accuracy=performance.accuracy
        if performance and not math.isnan(performance.accuracy)
        else None,
        labels_differ=audited.differs if audited else None,
        unreached_share=found.unreached or None,
        classes=_class_reports(segment, kept, found, timed, shared, has_shift),
        versions={
            name: report(segment, now, own, at)
            for at, (name, own) in enumerate(zip(names, found.versions, strict=False))
        },
        **shared,
        **found.of_labels,
    )


def _rejected_share(segment: Segment, rows: Rows, now: float) -> float:
    """Of the rows that came over the window's span, or else in the last hour."""
    start = float(rows.times[0]) if rows else now - HOUR
    span = (
        (start, np.nextafter(now, math.inf))
        if segment.model.in_time_order
        else (-math.inf, math.inf)
    )
    lost = segment.ledger.lost_between(*span)
    return lost / max(rows.count() + lost, 1)


def _class_reports(
    segment: Segment,
    state: SegmentState,
    found: Figures,
    timed: Callable[[float | None], datetime | None],
    shared: dict[str, Any],
    has_shift: bool,
) -> dict[str, ClassReport]:
    """`shared` are the fields that each class has as the report does."""
    model, baseline = segment.model, segment.baseline
    reading, audited = found.reading, found.audited
    columns: dict[str, Floats] = {"training_prior": model.training_prior}
    if baseline:
        columns["baseline"] = baseline.mix
    if reading:
        columns |= reading.estimate.shares._asdict() | {
            "emq": reading.emq,
            "predicted": reading.predicted,
        }
    if reading and (expected := reading.expected):
        columns |= {"expected_precision": expected.precision, "expected_recall": expected.recall}
    if found.usual:
        columns |= zip(("usual", "usual_lower", "usual_upper"), found.usual, strict=True)
    if audited:
        shares = (each[0] for each in audited.audit.shares)
        performance = audited.audit.performance(0)
        columns |= zip(("audited", "audited_lower", "audited_upper"), shares, strict=True)
        columns |= {"precision": performance.precision, "recall": performance.recall}
        columns["audit_estimate"] = audited.by_scores.prevalence
    reports, shifted, unusual = {}, state.shift.class_since, state.unusual.class_since
    for name, values in zip(
        model.classes, np.array(list(columns.values()), float).T.tolist(), strict=True
    ):
        fields = shared | {
            f: value for f, value in zip(columns, values, strict=True) if value == value
        }
        if recent := found.recent.get(name):
            fields |= zip(("recent", "recent_lower", "recent_upper"), recent, strict=False)
            fields |= {"recent_start": timed(recent.start), "recent_end": timed(recent.end)}
        reports[name] = ClassReport(
            shift=name in shifted if has_shift else None,
            shift_since=timed(shifted[name]) if name in shifted else None,
            unusual=name in unusual if state.has_usual else None,
            unusual_since=timed(unusual[name]) if name in unusual else None,
            **fields,
        )
    if threshold := model.quantifier.threshold:
        misfit = shared["misfit"]
        name, restored = model.classes[threshold.positive], reading.restored if reading else None
        reports[name] = msgspec.structs.replace(
            reports[name],
            threshold=threshold.score,
            reference_precision=restored.precision if restored else None,
            restoring_threshold=restored.threshold if restored and not misfit else None,
        )
    return reports
