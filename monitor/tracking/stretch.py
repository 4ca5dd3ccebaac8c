"""The stretch of rows that late labels describe, and what they say of it."""

from dataclasses import dataclass

from monitor.arrays import take_rows
from monitor.model import Model
from monitor.quantify.audit import Audit, Stretch, audit
from monitor.quantify.calibration import refit_prior
from monitor.quantify.em import adjust
from monitor.quantify.quantifier import Estimate, Quantifier
from monitor.quantify.reference import class_shares
from monitor.quantify.sampling import in_gaps, places
from monitor.rows import Rows
from monitor.tracking.label_weights import labelled_sample
from monitor.tracking.waiting import Waiting

MIN_LABELS = 50
# A run of unlabelled rows this many times the usual one means that their labels are still to come.
SUSPICIOUS_GAP = 12


@dataclass(frozen=True)
class Audited:
    start: float
    end: float
    labels: int
    audit: Audit
    # From the same rows' scores alone. None if another version of the model scored some of them.
    estimate: Estimate | None


def newest_stretch(waiting: Waiting, model: Model) -> Rows | None:
    """The newest window of rows, or as much more as enough labels take."""
    rows, labelled, end = waiting.rows, waiting.labelled, waiting.size
    if len(labelled) < MIN_LABELS:
        return None
    usual_gap = (labelled[-1] - labelled[-MIN_LABELS]) / (MIN_LABELS - 1)
    if end - labelled[-1] > SUSPICIOUS_GAP * usual_gap:
        end = int(labelled[-1]) + 1
    times = rows.times[own := waiting.between(0, end)]
    first = model.span.start(times, take_rows(rows.copies, own), times[-1])
    first = min(first, int(labelled[-MIN_LABELS]))
    if labelled[0] - first > SUSPICIOUS_GAP * (labelled[-1] - labelled[0]) / (len(labelled) - 1):
        first = int(labelled[0])  # labelling began later than the window
    return rows[waiting.between(first, end)]


def audit_stretch(
    stretch: Rows, model: Model, quantifier: Quantifier, estimate: Estimate | None
) -> Audited:
    """`stretch` is calibrated, and `estimate` is what its scores alone say."""
    began, ended = stretch.times[[0, -1]].tolist()
    sample = labelled_sample(Waiting.of(stretch, slice(None), model.labels), model.labels)
    assert sample is not None
    labelled, scores = sample.labelled, stretch.calibrated
    # The closer the posteriors follow the labels, the narrower the audit's interval.
    truths = stretch.truths[labelled]
    prior = refit_prior(scores[labelled], truths, quantifier.score_prior)
    posteriors = adjust(scores, prior, class_shares(truths, len(prior)))
    weights, beyond = stretch.copies * stretch.weights, None
    if len(sample.unreached):
        beyond = in_gaps(places(stretch.scores), sample.unreached)
    rows = Stretch(posteriors, model.decisions(stretch), stretch.truths, weights, stretch.entities)
    found = audit(rows, labelled, sample.weights, beyond)
    return Audited(began, ended, len(labelled), found, estimate)
