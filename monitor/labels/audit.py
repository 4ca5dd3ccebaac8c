"""The class mix from a labelled sample, with the scores as a control variate.

This is prediction-powered inference (Angelopoulos and others, 2023): the scores only narrow the
interval, so it holds however wrong they are.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.ledger.stretches import FEWEST_LABELS, Stretches
from monitor.quantify.estimator import Estimates
from monitor.quantify.interval import Z95, Shares, around, normalised
from monitor.quantify.performance import Performance, ratio_of
from monitor.quantify.reach import beyond_labels
from monitor.quantify.sums import LabelSums
from monitor.span import Span


class Audits(NamedTuple):
    """By stretch and class."""

    shares: Shares
    labels: LabelSums
    label_variance: Floats  # of the shares, from labelling only some of the rows
    beyond: Floats  # the share of the rows that no label reaches
    missed: Floats  # the weight of those rows, by decided class
    follow: Floats  # how far the shares follow the scores

    def performance(self, at: int) -> Performance:
        """What rests on rows that no label reaches is NaN."""
        labels, whole = self.labels[at], not self.beyond[at, 0]
        # The counts are of labels of typical weight.
        counts = labels.labels / labels.weight
        precision = ratio_of(labels.hits, labels.calls, labels.calls * counts)
        recall = ratio_of(labels.hits, labels.truths, labels.truths * counts)
        return Performance(
            min(float(labels.mean(labels.hits).sum()), 1) if whole else np.nan,
            np.where(self.missed[at] > 0, np.nan, precision),
            np.where(whole, recall, np.nan),
        )


def newest_labelled(past: Stretches, complete: Integers, span: Span) -> tuple[Integers, Integers]:
    """The newest window before each of `complete`, or as much more as enough labels take.

    Where there are too few labels, the stretch is empty.
    """
    ends, before = np.maximum(past.after_labels(complete), 1), past.labels_before
    by_labels = before.searchsorted(before[ends] - FEWEST_LABELS, "right") - 1
    firsts = np.minimum(span.firsts(past.buckets.starts, past.rows_before, ends), by_labels)
    # Labelling may have begun later than the window.
    firsts = np.maximum(firsts, before.searchsorted(0, "right") - 1)
    return np.where(before[complete] >= FEWEST_LABELS, firsts, ends), ends


def audit(past: Stretches, firsts: Integers, ends: Integers, known_from: Integers) -> Audits:
    """The labels from bucket `known_from` on show which scores they reach."""
    sums, labels = past.sums(firsts, ends), past.labels(firsts, ends)
    count, squares = labels.effective + 1e-9, labels.weight_squares + 1e-300
    true, said = labels.mean(labels.truths), labels.mean(labels.scores)
    together = labels.noisy_products - true * labels.noisy_scores - said * labels.noisy_truths
    apart = labels.noisy_squares - 2 * said * labels.noisy_scores
    # How far to follow the scores. With few labels of a class, it leans towards all the way.
    lean = 0.5 / count
    follow = (together / squares + true * said + lean) / (apart / squares + said**2 + lean)
    follow = follow.clip(0, 2)
    mean_score = sums.mean(sums.scores)
    mix = normalised(np.maximum(true + follow * (mean_score - said), 0))

    label_variance = labels.scatter(follow) / np.maximum(count - 2, 1)
    # If every label agrees with its score, that is 0. Add the variance of two labels that disagree,
    # as Agresti and Coull's interval does.
    unlabelled = np.clip(1 - sums.mean(labels.known), 0, 1)
    variance = unlabelled * label_variance + mix * (1 - mix) / sums.effective_rows() + 2 / count**2
    margin = Z95 * np.sqrt(variance)

    beyond, guess, missed = np.zeros_like(count), np.zeros_like(mix), np.zeros_like(mix)
    for profile, own in past.by_profile(firsts, ends):
        if (unreached := past.unreached(profile.code, known_from, ends)).any():
            part = sums.mean(own.weight)
            more, theirs = beyond_labels(profile, own, unreached, mix + 1e-9)
            beyond, guess = beyond + part * more, guess + part * theirs
            missed += (own.calls_by_cell * unreached).reshape(*mix.shape, -1).sum(axis=-1)
    # The estimate may have given a class more or less of those rows than the reference would.
    given = (mix - (1 - beyond) * true).clip(0, beyond)
    down, up = labels.left_open(follow)
    down, up = down + np.maximum(guess, given), up + beyond - np.minimum(guess, given)
    shares = around(mix, margin + down, margin + up)
    return Audits(shares, labels, label_variance, beyond, missed, follow)


def contradiction(audits: Audits, estimates: Estimates) -> Floats:
    """By how many standard errors the labels rule out what the scores say of the same rows."""
    # They must rule out all from the estimate to label shift's, which it may have left in error.
    audited = audits.shares.prevalence
    nearest = audited.clip(*np.sort([estimates.prevalence, estimates.if_shifted], axis=0))
    variance = (
        audits.label_variance + (2.5 / (audits.labels.effective + 1e-9)) ** 2 + estimates.noise
    )
    unsure = np.where(audited > nearest, *audits.labels.left_open(audits.follow))
    apart = np.abs(audited - nearest) - unsure
    distances: Floats = apart.clip(0) / np.sqrt(variance) * (audits.beyond == 0)
    return distances


def differ(audits: Audits, estimates: Estimates) -> Mask:
    """Whether they do so at 95%, for all classes together."""
    classes = audits.labels.classes
    z = NormalDist().inv_cdf(1 - 0.025 / (1 if classes == 2 else classes))
    found: Mask = contradiction(audits, estimates).max(axis=-1) > z
    return found
