"""The stretch of rows that late labels describe, and what they say of it."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Selection
from monitor.quantify.audit import Audit, audit
from monitor.quantify.calibration import refit_prior
from monitor.quantify.em import adjust
from monitor.quantify.quantifier import Estimate, Quantifier
from monitor.quantify.reference import class_shares, effective_rows
from monitor.rows import NO_TRUTH, Rows
from monitor.span import Span

MIN_LABELS = 50
# A run of unlabelled rows this many times the usual one means that their labels are still to come.
SUSPICIOUS_GAP = 12


@dataclass(frozen=True)
class Audited:
    start: float
    end: float
    labels: int
    rows: float
    audit: Audit
    # From the same rows' scores alone. None if another version of the model scored some of them.
    estimate: Estimate | None


def newest_stretch(waiting: Rows, members: Selection, span: Span, until: float) -> Rows | None:
    """One window of rows up to `until` at the latest, or as much more as enough labels take."""
    times = waiting.times[members]
    end = int(times.searchsorted(until, side="right"))
    labelled = np.flatnonzero(waiting.truths[members][:end] != NO_TRUTH)
    if len(labelled) < MIN_LABELS:
        return None
    usual_gap = (labelled[-1] - labelled[-MIN_LABELS]) / (MIN_LABELS - 1)
    if end - labelled[-1] > SUSPICIOUS_GAP * usual_gap:
        end = int(labelled[-1]) + 1
    first = span.start(times[:end], waiting.copies[members][:end], times[end - 1])
    first = min(first, int(labelled[-MIN_LABELS]))
    if labelled[0] - first > SUSPICIOUS_GAP * (labelled[-1] - labelled[0]) / (len(labelled) - 1):
        first = int(labelled[0])  # labelling began later than the window
    return waiting[slice(first, end) if isinstance(members, slice) else members[first:end]]


def audit_stretch(
    stretch: Rows, quantifier: Quantifier, estimate: Estimate | None, *, by_score: bool
) -> Audited:
    """`stretch` is calibrated, and `estimate` is what its scores alone say."""
    began, ended = stretch.times[[0, -1]].tolist()
    labelled = stretch.truths != NO_TRUTH
    scores, weights = stretch.calibrated, stretch.weighting()
    # The closer the posteriors follow the labels, the narrower the audit's interval.
    truths = stretch.truths[labelled]
    prior = refit_prior(scores[labelled], truths, quantifier.score_prior)
    posteriors = adjust(scores, prior, class_shares(truths, len(prior)))
    predicted = stretch.scores.argmax(axis=1)
    shares = stretch.copies if weights is None else weights
    found = audit(posteriors, predicted, stretch.truths, shares, by_score=by_score)
    rows = effective_rows(len(stretch), weights)
    return Audited(began, ended, int(labelled.sum()), rows, found, estimate)
