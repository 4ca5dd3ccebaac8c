"""Calibration: a softmax over one rising curve of the log-scores, plus a bias for each class.

A straight curve is bias-corrected temperature scaling (Alexandari, Kundaje and Shrikumar, 2020).
"""

from typing import Literal, NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers
from monitor.quantify.em import bounded_step
from monitor.quantify.reference import class_shares, even_sample
from monitor.quantify.scores import BLOCK_CELLS

Method = Literal["auto", "bcts", "none"]

BENDS = np.log([1e-12, 1e-6, 1e-4, 1e-3, 1e-2, 0.05, 0.2, 0.5, 0.8])
SHAPE_CELLS = 250_000  # scores that the curve's shape is learnt from

# Precisions of the normal priors that carry a small reference.
BIAS_PULL = 0.5
SLOPE_PULL = 0.05
BEND_PULL = 8.0
FLAT = 1e-3  # the lowest slope
# Of Newton's method. The gain is in log-likelihood, and so far below noise. A fit that ends at the
# cap is rough, which biases no estimate: votes hold for any calibration.
MAX_STEPS, LEAST_GAIN = 50, 0.01
FIRST_SLOPE = 0.3  # From a low slope, Newton's method climbs without overshooting.


class Calibration(msgspec.Struct, frozen=True, eq=False):
    kind: Literal["none", "bcts", "spline"] = "none"
    knots: Floats = msgspec.field(default_factory=lambda: np.empty(0))  # where each piece begins
    slopes: Floats = msgspec.field(default_factory=lambda: np.empty(0))
    bias: Floats = msgspec.field(default_factory=lambda: np.empty(0))
    # Log loss per row on the reference: as scored, and left out one row at a time.
    loss_before: float = np.nan
    loss_after: float = np.nan

    @property
    def flat(self) -> bool:
        """Whether a higher score made its class no likelier in the reference."""
        return self.kind != "none" and bool(self.slopes.max() < 2 * FLAT)

    def apply(self, scores: Floats) -> Floats:
        """Calibrated (n, k) posteriors, float32, stored by column, which suits few classes."""
        if len(scores) <= (step := max(BLOCK_CELLS // scores.shape[1], 1)):
            return self._apply(scores)
        calibrated = np.empty(scores.shape, np.float32, order="F")
        for first in range(0, len(scores), step):
            calibrated[first : first + step] = self._apply(scores[first : first + step])
        return calibrated

    def _apply(self, scores: Floats) -> Floats:
        columns = _normalised_columns(scores)
        if self.kind == "none":
            return columns.T
        logits = self.curve(_logs(columns, self.knots[0]))
        logits += self.bias.astype(np.float32)[:, None]
        return _softmax(logits).T

    def curve(self, logs: Floats) -> Floats:
        turns = self.slopes.astype(np.float32)
        turns[1:] = self.slopes[1:] - self.slopes[:-1]
        total: Floats = turns[0] * logs
        piece = np.empty_like(logs)
        # Against one number, `clip` is three times as quick as `maximum`.
        for knot, turn in zip(self.knots[1:].tolist(), turns[1:], strict=True):
            total += np.multiply(logs.clip(knot, np.inf, out=piece), turn, out=piece)
        return total


def calibrate(
    scores: Floats, labels: Integers, prior: Floats, method: Method, evidence: Floats | None = None
) -> Calibration:
    """Fit a calibration to labelled scores that are meant to assume `prior`.

    A row counts as `evidence` rows.
    """
    columns = _normalised_columns(scores)
    classes, rows = columns.shape
    # Zeros count as somewhat less than the smallest score seen.
    smallest = float(np.log(columns.min(where=columns > 1e-30, initial=0.01)))
    floor = smallest - 2
    logs = _logs(columns, floor)

    counts = np.ones(rows) if evidence is None else evidence
    offsets = np.log(class_shares(labels, classes, counts) / prior)
    raw_losses = _losses(logs + offsets[:, None].astype(np.float32), labels)
    before = float(np.average(raw_losses, weights=counts))
    untouched = Calibration(loss_before=before, loss_after=before)
    if method == "none":
        return untouched

    best = _fit(logs[None], labels, prior, counts)
    chosen = Calibration("bcts", np.array([floor]), best.slopes, best.bias, before, best.loss)
    if method == "bcts":
        return chosen

    knots = np.r_[floor, smallest, BENDS[smallest + 0.5 < BENDS]]
    sample = even_sample(labels, SHAPE_CELLS // classes)
    edges = np.r_[knots, 0].astype(np.float32)[:, None, None]
    pieces = np.clip(logs.take(sample, axis=1), edges[:-1], edges[1:])
    bent = _fit(pieces, labels[sample], prior, counts[sample])
    slopes = bent.slopes
    if len(sample) < rows:
        bent = _fit(Calibration("spline", knots, slopes).curve(logs)[None], labels, prior, counts)
        slopes = slopes * bent.slopes
    if bent.loss < best.loss:
        best, chosen = bent, Calibration("spline", knots, slopes, bent.bias, before, bent.loss)

    saved = (best.losses - raw_losses) * counts
    return untouched if saved.mean() > 2 * saved.std() / np.sqrt(rows) else chosen


def refit_prior(
    calibrated: Floats, labels: Integers, prior: Floats, evidence: Floats | None = None
) -> Floats:
    """The score prior under which already calibrated scores best fit other labelled rows."""
    logs = _logs(_normalised_columns(calibrated), -30)
    counts = np.ones(len(labels)) if evidence is None else evidence
    bias = _fit(logs[None], labels, prior, counts, slope_pull=1e9).bias
    refitted = class_shares(labels, len(prior), counts) * np.exp(-bias)
    normalised: Floats = refitted / refitted.sum()
    return normalised


class _Fitted(NamedTuple):
    slopes: Floats
    bias: Floats
    losses: Floats  # each row's, had it been left out of the fit
    loss: float  # their mean


def _fit(
    features: Floats,
    labels: Integers,
    prior: Floats,
    counts: Floats,
    slope_pull: float = SLOPE_PULL,
) -> _Fitted:
    """Penalised Newton fit of `softmax(slopes @ features + bias)`, with features (pieces, k, n)."""
    pieces, classes, rows = features.shape
    bends = np.diff(np.eye(pieces), axis=0)
    pull = np.diag(np.r_[np.full(pieces, slope_pull / pieces), np.full(classes, BIAS_PULL)])
    pull[:pieces, :pieces] += BEND_PULL * bends.T @ bends
    expected_bias = np.log(class_shares(labels, classes, counts) / prior)
    centre = np.r_[np.ones(pieces), expected_bias]
    lowest = np.r_[np.full(pieces, FLAT), np.full(classes, -np.inf)]
    truth, narrow_counts = (labels, np.arange(rows)), counts.astype(np.float32)

    def evaluate(weights: Floats) -> tuple[float, Floats, Floats]:
        slopes, bias = np.split(weights.astype(np.float32), [pieces])
        logits = np.tensordot(slopes, features, 1) + bias[:, None]
        losses = _losses(logits, labels)
        return losses @ counts + (weights - centre) @ pull @ (weights - centre) / 2, losses, logits

    weights = np.r_[np.full(pieces, FIRST_SLOPE), expected_bias]
    cost, losses, logits = evaluate(weights)
    for _ in range(MAX_STEPS):
        posteriors = _softmax(logits)
        centred = features - np.einsum("pkn,kn->pn", features, posteriors)[:, None]
        counted = posteriors * narrow_counts
        weighted = centred * counted
        misses = -posteriors
        misses[truth] += 1
        gradients = np.vstack([centred[:, labels, truth[1]], misses])
        cross, together = weighted.sum(axis=2), (counted @ posteriors.T).astype(float)
        curvature = pull + np.block(
            [
                [weighted.reshape(pieces, -1) @ centred.reshape(pieces, -1).T, cross],
                [cross.T, np.diag(together.sum(axis=1)) - together],
            ]
        )
        slope = (gradients * narrow_counts).sum(axis=1, dtype=float) - pull @ (weights - centre)
        step = bounded_step(curvature, slope, lowest - weights)
        while slope @ step > LEAST_GAIN and (trial := evaluate(weights + step))[0] >= cost:
            step /= 2
        if slope @ step <= LEAST_GAIN:
            break
        weights, (cost, losses, logits) = weights + step, trial

    # One Newton step away from a row is leave-one-out cross-validation, without the n refits.
    optimism = (np.linalg.inv(curvature).astype(np.float32) @ gradients * gradients).sum(axis=0)
    losses = losses + optimism * counts
    mean = float(np.average(losses, weights=counts))
    return _Fitted(weights[:pieces], weights[pieces:], losses, mean)


def _normalised_columns(scores: Floats) -> Floats:
    columns = np.array(scores.T, np.float32, order="C")
    columns /= columns.sum(axis=0)
    return columns


def _logs(columns: Floats, floor: float) -> Floats:
    logs: Floats = np.log(columns.clip(np.float32(np.exp(floor)), np.inf))
    return logs


def _losses(logits: Floats, labels: Integers) -> Floats:
    lowered = logits - logits.max(axis=0)
    totals = np.exp(np.maximum(lowered, -30)).sum(axis=0, dtype=float)
    losses: Floats = np.log(totals) - lowered[labels, np.arange(len(labels))]
    return losses


def _softmax(logits: Floats) -> Floats:
    """In place. The floor keeps out denormal numbers, which are slow in every later pass."""
    logits -= logits.max(axis=0)
    np.exp(logits.clip(-30, 0, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits
