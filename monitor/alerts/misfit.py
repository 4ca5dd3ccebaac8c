"""The misfit alert. It is on while a misfit is new, or much worse than it was.

When a bucket closes, the window that ends with it is tested: see `quantify.misfit` and the audit.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats, Integers, Mask
from monitor.labels.audit import audit, contradiction, newest_labelled
from monitor.ledger.buckets import SPOILT
from monitor.ledger.stretches import Stretches
from monitor.model import Model
from monitor.quantify.misfit import explain, misfit

MISFIT_BUDGET = 0.2  # its share of the false-alarm budget
CLEARING = 0.7  # of the strength at which it fires
AUDIT_Z = 4.5  # standard errors by which labels contradict the scores, as docs/method.md says
# As that page says too, a misfit that the interval allows for stops alerting after so many windows,
# until its odds double. While it is absent, each window takes this much off the time that it has
# lasted, so that it alerts again if it returns after some twenty.
NEWS_WINDOWS, FORGETTING = 5.0, 0.1


class Cause(msgspec.Struct, frozen=True, omit_defaults=True):
    """One kind of misfit, and how used the stream is to it."""

    reason: str | None = None  # while it is present
    news: bool = False  # whether it alerts
    windows: float = 0  # that it has lasted
    odds: float = 0  # of the share of the rows that it had once it had filled a window
    absent: float = 0  # windows since it was last present


class Misfits(msgspec.Struct, frozen=True, omit_defaults=True):
    """Of one version of the model."""

    since: float | None = None
    causes: dict[str, Cause] = {}
    pages: int = 0  # how often it has grown much worse

    def dated(self, earlier: "Misfits | None", now: float) -> "Misfits":
        since = earlier.since if earlier and earlier.since and earlier.pages == self.pages else now
        return msgspec.structs.replace(self, since=since if self.reason else None)

    @property
    def reason(self) -> str | None:
        return "; ".join(each.reason or "" for each in self.causes.values() if each.news) or None


class _Found(NamedTuple):
    """One cause, in the windows of the new buckets."""

    strength: Floats
    share: Floats
    allowed_for: Sequence[bool]  # whether the interval has given up on label shift
    describe: Callable[[int], str]


def follow(
    state: Misfits,
    model: Model,
    past: Stretches,
    code: int,
    ends: Integers,
    firsts: Integers,
    unused: Mask,
    z: Floats,
) -> Iterator[tuple[int, Misfits]]:
    """Each of `ends` at which the alert turns, and the last. `firsts` begin their windows.

    Where the version is `unused`, as after a rollback, it has no misfit.
    """
    profile, buckets = past.profiles[code], past.buckets
    sums = past.sums(firsts, ends, code)
    enough = (sums.rows[:, 0] >= model.min_rows) | unused
    scores, always = misfit(profile, sums, z, past.others(firsts, ends, code)), [True] * len(ends)
    entries = np.flatnonzero(buckets.references == code)
    newest = entries[np.maximum(entries.searchsorted(ends) - 1, 0)]
    drifting = ((buckets.drift[newest, 0] > 0) | (scores.stuck_strength >= 1)).tolist()

    def describe(cause: str, at: int) -> str:
        return explain(profile, model.classes, scores.of_run(at))[cause]

    sizes = {"stuck": (scores.stuck, always), "scores": (scores.unexplained, drifting)}
    found = {
        cause: _Found(
            strength,
            # A wrong prior or order is never allowed for: it stays until it is mended.
            *sizes.get(cause, (strength / 2, [False] * len(ends))),
            partial(describe, cause),
        )
        for cause, strength in scores.strengths().items()
    }
    found["labels"] = _by_labels(model, past, ends)
    found = {
        cause: each._replace(strength=each.strength * ~unused)
        for cause, each in found.items()
        if cause in state.causes or (each.strength[enough] >= 1).any()
    }
    if not found:
        return
    before, starts = past.rows_before, buckets.times.searchsorted(buckets.times[ends - 1])
    passed = (before[ends] - before[starts]) / np.maximum(before[ends] - before[firsts], 1)
    # Nobody is to get used to a version that is left out of the figure.
    windows = (passed * (unused | (buckets.marks[newest, 0] & SPOILT == 0))).tolist()
    turns = {
        cause: dict(_follow(state.causes.get(cause, Cause()), each, enough, windows))
        for cause, each in found.items()
    }
    for at in sorted({at for each in turns.values() for at in each}):
        causes = dict(state.causes)
        worse = False
        for cause, own in turns.items():
            if at in own:
                causes[cause], anew = own[at]
                worse |= anew
        causes = {name: each for name, each in causes.items() if each.reason or each.windows}
        state = Misfits(None, causes, state.pages + worse)
        yield at, state


def _follow(
    cause: Cause, found: _Found, enough: Mask, windows: list[float]
) -> Iterator[tuple[int, tuple[Cause, bool]]]:
    present, news = cause.reason is not None, cause.news
    lasted, odds, absent = cause.windows, cause.odds, cause.absent
    strengths = found.strength.tolist()
    shares = found.share.tolist()
    judged = np.flatnonzero(enough).tolist()
    for at in judged:
        was, worse = news, False
        if strengths[at] >= (CLEARING if present else 1):
            own, present, absent = shares[at] / max(1 - shares[at], 0.01), True, 0
            # A new misfit has its full size only once it fills the window.
            if worse := lasted > 1.25 and own > 2 * odds:
                lasted = 0
            odds = max(odds, own) if lasted <= 1.25 else odds
            lasted = min(lasted + windows[at], NEWS_WINDOWS + 20 * FORGETTING)
        else:
            # One near the threshold would otherwise come and go from bucket to bucket.
            absent += windows[at]
            present = present and absent < 1 / 2 and strengths[at] > CLEARING / 2
            lasted = max(lasted - FORGETTING * windows[at], 0)
            odds = odds if lasted else 0
        news = present and not (found.allowed_for[at] and lasted > NEWS_WINDOWS)
        if news != was or worse or at == judged[-1]:
            reason = found.describe(at) if present else None
            yield at, (Cause(reason, news, lasted, odds, absent), worse)


def _by_labels(model: Model, past: Stretches, ends: Integers) -> _Found:
    nothing = np.zeros(len(ends))
    if not past.sampling:
        return _Found(nothing, nothing, [True] * len(ends), lambda _: "")
    firsts, lasts = newest_labelled(past, past.due(ends, model.labels.delay), model.span)
    some = np.flatnonzero(firsts < lasts)
    if not len(some):
        return _Found(nothing, nothing, [True] * len(ends), lambda _: "")
    keys, which = np.unique(
        firsts[some] * (len(past.buckets) + 1) + lasts[some], return_inverse=True
    )
    firsts, lasts = np.divmod(keys, len(past.buckets) + 1)
    audits = audit(past, firsts, lasts, np.zeros_like(firsts))
    said = past.estimate(firsts, lasts, None)
    distances, tests = contradiction(audits, said), 1 if past.classes == 2 else past.classes
    distances *= ~past.lopsided(firsts, lasts)[:, None]
    worst = np.ones(len(keys), int) if past.classes == 2 else distances.argmax(axis=1)
    labels, scores = (
        each[np.arange(len(keys)), worst] for each in (audits.shares.prevalence, said.prevalence)
    )
    strength, share, places = nothing.copy(), nothing.copy(), np.zeros(len(ends), int)
    # The same chance for all classes together.
    strength[some] = (distances.max(axis=1) / np.sqrt(AUDIT_Z**2 + 2 * np.log(tests)))[which]
    share[some], places[some] = np.abs(labels - scores)[which], which

    def describe(at: int) -> str:
        own = places[at]
        return (
            f'late labels put "{model.classes[worst[own]]}" at {labels[own]:.1%} '
            f"where the model said {scores[own]:.1%}"
        )

    return _Found(strength, share, [True] * len(ends), describe)
