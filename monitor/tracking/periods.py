"""Days, weeks and months. A period rests on its own sums and labels, and on nothing after it."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np

from monitor.arrays import Floats, Integers, Mask, firsts_of
from monitor.config.values import DAY
from monitor.labels.audit import audit
from monitor.labels.findings import labels_to_halve
from monitor.ledger.buckets import Buckets
from monitor.ledger.calendar import Period, local
from monitor.ledger.stretches import Stretches
from monitor.model import Model
from monitor.quantify.estimator import Estimates
from monitor.quantify.interval import Z95, Shares
from monitor.quantify.misfit import explain, misfit
from monitor.report import PeriodClass, PeriodReport

FEWEST_LABELS = 10  # for a period's audit, as docs/periods.md says
PARTIAL = 0.1  # of a period. A stream that lacks more at either end makes it partial, as that says
LONGEST_GAP = 60  # a cap on the periods without rows that are listed in a row


def periods(
    model: Model,
    classes: Sequence[str],
    segment: str,
    past: Stretches,
    period: Period,
    whole: Buckets,
    now: float,
) -> Iterator[PeriodReport]:
    """From the first with rows to the last. The model may no longer have the ledger's `classes`.

    The buckets of the `whole` say when the stream began and ended.
    """
    if not len(buckets := past.buckets):
        return
    due = np.arange(len(buckets)) < past.complete(now, model.labels.delay)
    # A late row, or a step of the clock, may have put a day's buckets apart.
    order = period.numbers(buckets.days).argsort(kind="stable")
    buckets = buckets.replace(label_values=buckets.label_values * due[:, None])[order]
    past, numbers = Stretches(buckets, past.profiles, past.sampling), period.numbers(buckets.days)
    firsts = firsts_of(numbers)
    ends, numbers = np.append(firsts[1:], len(buckets)), numbers[firsts]
    zones = buckets.zones[np.array([firsts, ends - 1])].astype(str).T.tolist()
    bounds = [
        (period.start(number, first), period.start(number + 1, last))
        for number, (first, last) in zip(numbers.tolist(), zones, strict=True)
    ]
    partial = _partial(np.array([[each.timestamp() for each in pair] for pair in bounds]), whole)

    found = past.estimate(firsts, ends, ends, alone=True)
    rows = np.diff(past.rows_before[[*firsts, len(buckets)]]).round().astype(int)
    lost = np.add.reduceat(buckets.rejected, firsts)
    estimated = (rows >= model.min_rows) & ~found.refused
    labels = np.diff(past.labels_before[[*firsts, len(buckets)]]) * bool(past.sampling)
    audited = audit(past, firsts, ends, firsts).shares if labels.any() else None
    # A change is against the last full period with an estimate.
    full = np.where(estimated & ~partial, np.arange(len(firsts)), -1)
    earlier = np.append(-1, np.maximum.accumulate(full)[:-1])
    changes = _changes(past, firsts, ends, found, earlier)
    names = _version_names(model, segment)
    reasons, calls = _misfits(past, firsts, ends, classes, names), past.sums(firsts, ends).calls

    own = tuple(classes) == model.classes
    baseline = model.baselines.get(segment) if own else None
    prior = model.training_prior if own else past.profiles[buckets.references[-1]].expected_mix
    fixed = {"training_prior": prior} | ({"baseline": baseline.mix} if baseline else {})

    def report(
        start: datetime, end: datetime, count: int, columns: dict[str, Floats], **fields: Any
    ) -> PeriodReport:
        by_class = np.array(list(columns.values()), float).T.tolist()
        shared: dict[str, Any] = {"rows": count} | {
            name: fields.get(name) for name in ("basis", "misfit")
        }
        shared["partial"] = fields.get("partial", False)
        needed = f"the {period.unit} has {count} of the {model.min_rows} rows needed"
        return PeriodReport(
            model=model.name,
            segment=segment,
            start=start,
            end=end,
            time=end,
            window_start=start,
            rows=count,
            weighted_by=model.config.input.sample_weight,
            classes={
                name: PeriodClass(**shared, **dict(zip(columns, values, strict=True)))
                for name, values in zip(classes, by_class, strict=True)
            },
            state=fields.pop("state", "too_few_rows"),
            reason=fields.pop("reason", needed),
            **fields,
        )

    for at, (start, end) in enumerate(bounds):
        if at and (gap := int(numbers[at] - numbers[at - 1])) <= LONGEST_GAP:
            edges = (
                period.start(int(numbers[at]) - back, zones[at][0])
                for back in range(gap - 1, -1, -1)
            )
            yield from (report(*pair, 0, fixed) for pair in pairwise(edges))
        columns = fixed | {"predicted": calls[at]}
        fields: dict[str, Any] = {
            "partial": bool(partial[at]),
            "audit_labels": round(labels[at]) or None,
        }
        if buckets.has_judge:
            fields["judge_labels"] = round(buckets.judged.labels[firsts[at] : ends[at]].sum())
        fields["rejected_share"] = float(lost[at] / (rows[at] + lost[at]))
        if estimated[at]:
            columns |= zip(Shares._fields, (each[at] for each in found.shares), strict=True)
            tested = reasons[at] or model.quantifier.can_misfit
            own_rows, days = float(rows[at]), (end - start).total_seconds() / DAY
            wanted = labels_to_halve(one := found.take(at), own_rows, None)
            fields |= {"state": "ok", "reason": None, "basis": one.basis}
            fields["labels_to_halve"] = wanted and math.ceil(wanted / days)
            fields["unreached_share"] = float(one.unreached) or None
            fields |= {
                "misfit": bool(reasons[at]) if tested else None,
                "misfit_reason": reasons[at] or None,
            }
        elif rows[at] >= model.min_rows:
            fields |= {"state": "error", "reason": found.take(at).refusal}
        if full[at] >= 0 and earlier[at] >= 0:
            columns |= _named("change", changes, at)
        if estimated[at] and audited and labels[at] >= FEWEST_LABELS:
            columns |= _named("audited", audited, at)
        yield report(start, end, int(rows[at]), columns, **fields)


def _named(name: str, shares: Shares, at: int) -> dict[str, Floats]:
    return {
        name: shares.prevalence[at],
        f"{name}_lower": shares.lower[at],
        f"{name}_upper": shares.upper[at],
    }


def _partial(bounds: Floats, whole: Buckets) -> Mask:
    """For periods with these starts and ends. Hours of the day that never have rows are no lack,
    such as all but midnight where rows have only dates."""
    zone, days = whole.zones[-1].decode(), firsts_of(whole.days)
    firsts, lasts = whole.starts[days], np.maximum.reduceat(whole.times, days)
    mornings = local(firsts, zone) % DAY
    evenings = -local(lasts, zone) % DAY
    began = firsts.min() - (mornings[1:].min() if len(days) > 1 else 0)
    ended = lasts.max() + (evenings[:-1].min() if len(days) > 1 else 0)
    starts, ends = bounds.T
    lacking: Mask = np.maximum(began - starts, ends - ended) > PARTIAL * (ends - starts)
    return lacking


def _changes(
    past: Stretches, firsts: Integers, ends: Integers, found: Estimates, earlier: Integers
) -> Shares:
    """From the period `earlier`. A reference's error cancels as far as both periods share it."""
    weight, by_reference = past.sums(firsts, ends).weight, dict[str, list[Floats]]()
    errors: dict[str, Floats] = {}
    for profile, sums in past.by_profile(firsts, ends):
        by_reference.setdefault(profile.reference, []).append(sums.weight / weight)
        voting = profile.voting
        errors[profile.reference] = voting.variances * voting.heaviness / voting.class_rows
    variance, mix = np.zeros_like(found.variance), found.if_shifted
    for name, shares in by_reference.items():
        # The reference's rows of each class reach a period as far as it holds that class.
        reach = sum(shares) * mix
        scale = found.reference_error / np.sqrt(mix**2 @ errors[name].T + 1e-30)
        one, other = scale, scale[earlier]
        variance += one**2 * (reach**2 @ errors[name].T) + other**2 * (
            reach[earlier] ** 2 @ errors[name].T
        )
        variance -= 2 * one * other * ((reach * reach[earlier]) @ errors[name].T)
    difference = found.prevalence - found.prevalence[earlier]
    # As in Newcombe's interval, each period's own error leans the way that its interval does.
    half = found.shares.width / 2 + 1e-30
    below, above = (
        found.variance * np.square((end - found.prevalence) / half) for end in found.shares[1:]
    )
    own = np.array([below + above[earlier], above + below[earlier]])
    down, up = Z95 * np.sqrt((variance + own).clip(0))
    return Shares(difference, *np.clip([difference - down, difference + up], -1, 1))


def _version_names(model: Model, segment: str) -> dict[str, str]:
    """By reference. Versions that share one are summed together."""
    names: dict[str, list[str]] = {}
    for name, version in zip(model.config.versions, model.versions, strict=False):
        names.setdefault(version.quantifier_of(segment).name, []).append(f'"{name}"')
    return {reference: " or ".join(each) for reference, each in names.items()}


def _misfits(
    past: Stretches, firsts: Integers, ends: Integers, classes: Sequence[str], names: dict[str, str]
) -> list[str]:
    reasons: list[list[str]] = [[] for _ in firsts]
    for profile, sums in past.by_profile(firsts, ends):
        found = misfit(profile, sums, others=past.others(firsts, ends, profile.code))
        name = names.get(profile.reference)
        for cause, strength in found.strengths().items():
            for at in np.flatnonzero(strength >= 1).tolist():
                reason = explain(profile, classes, found.of_run(at))[cause]
                reasons[at].append(f"in version {name}, {reason}" if name else reason)
    return ["; ".join(dict.fromkeys(each)) for each in reasons]
