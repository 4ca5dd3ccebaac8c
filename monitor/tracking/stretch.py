"""The stretch of rows that late labels describe, and what they say of it."""

from dataclasses import dataclass

import numpy as np

from monitor.arrays import Floats, Selection
from monitor.quantify.audit import UNLABELLED, Audit, audit
from monitor.quantify.calibration import refit_prior
from monitor.quantify.em import adjust
from monitor.quantify.quantifier import Estimate, Quantifier, effective_rows
from monitor.quantify.reference import class_shares
from monitor.tracking.rows import Waiting
from monitor.tracking.span import Span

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
    estimate: Estimate  # from the same rows' scores alone


def newest_stretch(ledger: Waiting, members: Selection, span: Span, until: float) -> Waiting | None:
    """One window of rows up to `until` at the latest, or as much more as enough labels take."""
    times = ledger.times[members]
    end = int(times.searchsorted(until, side="right"))
    labelled = np.flatnonzero(ledger.truths[members][:end] != UNLABELLED)
    if len(labelled) < MIN_LABELS:
        return None
    usual_gap = (labelled[-1] - labelled[-MIN_LABELS]) / (MIN_LABELS - 1)
    if end - labelled[-1] > SUSPICIOUS_GAP * usual_gap:
        end = int(labelled[-1]) + 1
    first = span.start(times[:end], ledger.weights[members][:end], times[end - 1])
    first = min(first, int(labelled[-MIN_LABELS]))
    if labelled[0] - first > SUSPICIOUS_GAP * (labelled[-1] - labelled[0]) / (len(labelled) - 1):
        first = int(labelled[0])  # labelling began later than the window
    return ledger[slice(first, end) if isinstance(members, slice) else members[first:end]]


def audit_stretch(
    stretch: Waiting, quantifier: Quantifier, start: Floats | None, *, by_score: bool
) -> Audited:
    began, ended = stretch.times[[0, -1]].tolist()
    labelled = stretch.truths != UNLABELLED
    scores, weights = quantifier.calibration.apply(stretch.scores), stretch.uneven_weights()
    estimate = quantifier.estimate_calibrated(scores, weights, start)
    # The closer the posteriors follow the labels, the narrower the audit's interval.
    truths = stretch.truths[labelled]
    prior = refit_prior(scores[labelled], truths, quantifier.score_prior)
    posteriors = adjust(scores, prior, class_shares(truths, len(prior)))
    predicted = stretch.scores.argmax(axis=1)
    found = audit(posteriors, predicted, stretch.truths, stretch.weights, by_score=by_score)
    rows = effective_rows(len(stretch), weights)
    return Audited(began, ended, int(labelled.sum()), rows, found, estimate)
