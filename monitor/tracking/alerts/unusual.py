"""One segment's unusual alert: when the usual is learnt, from what, and what is said of it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Floats
from monitor.config.values import DAY, HOUR
from monitor.drift.attribution import Part, account_for
from monitor.drift.history import FINEST, INSTANT, ROWS, Buckets
from monitor.drift.local_time import day_start
from monitor.drift.margin import BUCKET_MARGIN, Margin
from monitor.drift.odds import expit, logit
from monitor.drift.recent import Recent
from monitor.drift.response import Response
from monitor.drift.stretches import BURST_ROWS, Stretches
from monitor.drift.unusual import Incident, judge, seconds_to_catch
from monitor.drift.usual import BLOCK_ROWS, LEAST_ROWS, Step, Usual, fit_usual, missing
from monitor.model import Model
from monitor.quantify.hedge import Shares, around
from monitor.rows import Rows
from monitor.tracking.alerts.move import Hedge, Move, measure
from monitor.tracking.clock import ClockStep
from monitor.tracking.history import History, moved

UNUSUAL_BUDGET = 0.25  # its share of the false-alarm budget
WEEK = 7 * DAY
NEW_LEVEL_AFTER = WEEK  # since the last page, and a block's rows
NEW_LEVEL_STEP = 1.0  # in log-odds: so large that the old level has next to no say
# Beyond the references' errors, a rollout may move the mean score by about this much in log-odds,
# and by this part of its distance from the prior: each model shows a stream's drift in its own way.
ROLLOUT_STEP, ROLLOUT_DRIFT = 0.05, 0.4
# The new version's own level is learnt at doubling intervals for this long, and then daily.
ROLLOUT_LEARNING = 2 * DAY
# Incidents of this many blocks are left out of the usual. The fit withstands shorter ones, and
# should see them: a restless stream has such storms.
LONG_INCIDENT_BLOCKS, INCIDENTS_KEPT = 2, 20
REFIT_ROWS = BLOCK_ROWS / 4  # fewer new rows are not worth a fit
LATE_SHARE = 0.05  # by which late rows may change the past before it is fitted again


class UnusualState(msgspec.Struct, omit_defaults=True):
    classes: tuple[str, ...] = ()  # the order of the incident's arrays
    incident: Incident | None = None
    quiet_since: float = -math.inf  # earlier rows belong to an incident that is over
    level_since: float = -math.inf  # when the last incident that became the new level began
    left_out: list[tuple[float, float]] = []  # incidents that the usual is not learnt from
    fitted_until: float = -math.inf
    learnt: bool = False
    reason: str | None = None
    segments: tuple[str, ...] = ()  # those that the reason names


class ClassUsual(NamedTuple):
    """What has been learnt of one class. Hours of the week count from Monday's first."""

    mean: float
    lowest: float
    lowest_hour: int
    highest: float
    highest_hour: int
    seconds_to_catch_doubling: float | None  # of its odds, if it lasts; None for never


class UnusualAlert:
    def __init__(self, model: Model, history: History, state: UnusualState) -> None:
        self._model, self._history, self._state = model, history, state
        if state.incident and state.classes != model.classes:
            state.incident = state.incident.reordered(list(map(state.classes.index, model.classes)))
        self.usual: Usual | None = None
        self.recent: Recent | None = None
        self.band: Shares | None = None
        self.moves: dict[str, Move] = {}
        self._fitted: object = None
        self._fitted_rows = 0
        self._judged_until = -math.inf  # the start of the newest bucket then
        self._accounted: object = None

    def firing(self) -> set[str]:
        incident, classes = self._state.incident, self._model.classes
        return {classes[k] for k in np.flatnonzero(incident.sizes)} if incident else set()

    def judge(
        self, response: Response, now: float, chance: float, reach: float, margin: Margin
    ) -> None:
        """`chance` is the segment's budget for a tick. `recent` is to go back to `reach`."""
        state, history = self._state, self._history
        self._accept_new_level(now)
        self.recent, was_usual, since = None, self.usual, self._judged_until
        self._judged_until = history.end() - INSTANT
        if (usual := self.learn(response, now)) is None:
            return
        buckets = history.buckets.between(max(history.rolled_out, state.level_since), math.inf)
        reach = min(reach, state.incident.began) if state.incident else reach
        self.recent = recent = Recent.of(buckets, usual, reach)
        if recent and margin.size:
            recent = recent.with_those_since(since)
            if usual is was_usual:  # Then only the ticks within a bucket are left unseen.
                largest = buckets.between(since, math.inf).totals[:, ROWS].max(initial=0)
                # However few rows are new, they may change which others are taken for a burst.
                margin = Margin(BUCKET_MARGIN, max(min(int(largest), margin.new_rows), BURST_ROWS))
        while recent is not None:
            before = state.incident
            state.incident = judge(
                before,
                recent,
                response,
                tolerance=self._model.config.alert.tolerance,
                rate=self._rate(chance),
                earliest=max(state.quiet_since, history.learnt_until),
                now=now,
                margin=margin.of(recent.stretches.rows),
            )
            state.classes = self._model.classes if state.incident else ()
            if before is None or state.incident is not None:
                return
            self._note_end(before, usual)  # and the rows that ended it may begin another

    def learn(self, response: Response, now: float) -> Usual | None:
        """The usual, which is fitted again only when the history that it rests on has changed."""
        state, history, timezone = self._state, self._history, self._model.config.timezone
        step_time = max(history.rolled_out, state.level_since)
        past = history.buckets.between(-math.inf, self._advance(step_time, now))
        rows = past.count()
        fitted = (state.fitted_until, step_time, *state.left_out[-1:])
        if fitted == self._fitted and abs(rows - self._fitted_rows) <= LATE_SHARE * rows:
            return self.usual
        self._fitted, self._fitted_rows = fitted, rows

        calm = np.ones(len(past), bool)
        for start, end in state.left_out:
            calm &= (past.starts < start) | (past.starts >= end)
        # What was once learnt stays so, even if an incident turns out to have begun in it.
        choices = [past[calm], *([history.buckets] if state.learnt else [])]
        enough = next((each for each in choices if not missing(each, timezone)), None)
        self.usual = None
        if enough is not None:
            rolled_out = history.rolled_out > state.level_since
            size = _rollout_step(enough, response) if rolled_out else NEW_LEVEL_STEP
            self.usual = fit_usual(enough, timezone, Step(step_time, size))
        if state.learnt != (self.usual is not None) or not state.learnt:
            state.learnt, state.reason = self.usual is not None, missing(past, timezone)
            state.incident = None
        return self.usual

    def rows_before_refit(self) -> float:
        """At least so many more must come for a new day to change the usual."""
        state, buckets = self._state, self._history.buckets
        if not state.learnt:
            return LEAST_ROWS - buckets.count()
        return REFIT_ROWS - buckets.between(state.fitted_until, math.inf).count()

    def describe(
        self, response: Response, hedge: Hedge, now: float, start: float, window: Rows
    ) -> None:
        """Work out the figures, beside a window that begins at `start`."""
        usual, recent, incident = self.usual, self.recent, self._state.incident
        self.band, self.moves = None, {}
        if usual is None:
            return
        expected, doubt = usual.at(now)
        rows = float(max(window.count(), self._model.min_rows))
        if (weights := window.weighting()) is not None:
            rows = min(rows, max(float(weights.sum()) / usual.unit, 1))
        low, high = usual.band(expected, doubt, rows)
        if incident and len(during := self._history.buckets.between(incident.began, math.inf)):
            shares, classes = measure(during, response, hedge), self._model.classes
            self.moves = {
                classes[k]: Move.of(shares, k, incident.began)
                for k in np.flatnonzero(incident.sizes).tolist()
            }
            # The incident's figure is to be set beside what is usual for its own hours.
            seen = Stretches.of(usual.terms(during).sum(axis=0)[None], usual.dispersion)
            expected, doubt = seen.expected[0], usual.level_doubt + usual.rhythm_doubt(seen)[0]
            low, high = usual.band(expected, doubt, float(seen.rows[0, 0]))
        elif recent:
            # The window reaches back into earlier hours, and its estimate lags with them.
            lag = recent.since(start).expected[0] - expected
            low, high = low + np.minimum(lag, 0), high + np.maximum(lag, 0)
        share, slope = _as_share(expected, response, hedge)
        self.band = around(share, slope * (expected - low), slope * (high - expected))

    def account(self, segments: Mapping[str, "UnusualAlert"], now: float) -> None:
        """Say which segments account for this one's incident."""
        state, incident = self._state, self._state.incident
        if state.learnt and incident is None:
            state.reason = None
        if incident is None or self._accounted == (asked := (incident.since, now // FINEST)):
            return
        self._accounted = asked
        start = self.usual.level_start if self.usual else -math.inf
        if whole := self._part(incident, start, now):
            parts = {name: each._part(incident, start, now) for name, each in segments.items()}
            before = whole.usual_traffic or math.inf
            state.reason, state.segments = account_for(
                whole,
                {
                    n: p._replace(usual_traffic=p.usual_traffic / before)
                    for n, p in parts.items()
                    if p
                },
            )

    def summary(self, response: Response, hedge: Hedge, chance: float) -> dict[str, ClassUsual]:
        if (usual := self.usual) is None:
            return {}
        share, slope = _as_share(usual.mean, response, hedge)
        hours = np.flatnonzero(usual.traffic)
        by_hour = expit(usual.level + usual.rhythm.offsets[hours])
        by_hour = np.clip(share + slope * (by_hour - usual.mean), 0, 1)
        seconds = np.full(len(share), np.nan)
        if self._model.config.alert.tolerance < 2:
            seconds = seconds_to_catch(usual, response, 2, self._rate(chance))
        return {
            name: ClassUsual(
                float(share[k]),
                float(by_hour[:, k].min()),
                int(hours[by_hour[:, k].argmin()]),
                float(by_hour[:, k].max()),
                int(hours[by_hour[:, k].argmax()]),
                None if np.isnan(seconds[k]) else float(seconds[k]),
            )
            for k, name in enumerate(self._model.classes)
        }

    def move_clock(self, step: ClockStep) -> None:
        """`since` stays, as it names the page."""
        state, self._fitted = self._state, None
        for name in ("quiet_since", "level_since", "fitted_until"):
            setattr(state, name, moved(getattr(state, name), step))
        state.left_out = [(moved(a, step), moved(b, step)) for a, b in state.left_out]
        if incident := state.incident:
            for name in ("first_began", "began", "newest"):
                setattr(incident, name, moved(getattr(incident, name), step))
            incident.cleared = np.array([moved(each, step) for each in incident.cleared.tolist()])

    def _rate(self, chance: float) -> float:
        return UNUSUAL_BUDGET * chance / self._model.config.interval

    def _advance(self, step_time: float, now: float) -> float:
        """The time up to which history is learnt from. It stands still during an incident."""
        state, until = self._state, day_start(now, self._model.config.timezone)
        if (age := now - step_time) < ROLLOUT_LEARNING:
            # Only its first quarter counts, or an attack soon after would pass for its level.
            until = step_time + (age > FINEST) * 2 ** math.floor(math.log2(max(age / 4, 1)))
        if state.incident:
            state.fitted_until = min(state.fitted_until, state.incident.first_began)
        elif until > state.fitted_until:
            new = self._history.buckets.between(state.fitted_until, until)
            if not state.learnt or new.evidence_rows().sum() >= REFIT_ROWS:
                state.fitted_until = until
        return state.fitted_until

    def _accept_new_level(self, now: float) -> None:
        state, incident = self._state, self._state.incident
        if incident is None or now - incident.newest < NEW_LEVEL_AFTER:
            return
        during = self._history.buckets.between(incident.began, math.inf)
        # It must have had rows on most days: a silence is no time in which a level has lasted.
        lasted = len(np.unique(during.starts // DAY)) > NEW_LEVEL_AFTER / DAY / 2
        if lasted and during.evidence_rows().sum() >= BLOCK_ROWS:
            state.level_since, state.quiet_since = incident.began, self._history.end()
            state.incident, state.classes = None, ()

    def _note_end(self, incident: Incident, usual: Usual) -> None:
        state = self._state
        state.quiet_since = float(incident.cleared.max())
        span = (incident.first_began, state.quiet_since)
        rows = self._history.buckets.between(*span).evidence_rows().sum()
        # Just after a step, the level rests on too few blocks to withstand even a short one.
        early = span[0] < max(self._history.rolled_out, state.level_since) + WEEK
        if early or rows >= LONG_INCIDENT_BLOCKS * usual.block_rows:
            state.left_out = [*state.left_out, span][-INCIDENTS_KEPT:]

    def _part(self, incident: Incident, level_start: float, now: float) -> Part | None:
        """This segment's rows in the incident of another, whose level dates from `level_start`.

        `usual_traffic` is a weight, not a share.
        """
        buckets, began, leader = self._history.buckets, incident.began, incident.leader
        # In `replay`, a segment's history may already reach past now.
        during, length = buckets.between(began, now + FINEST / 2), max(now - began, HOUR)
        earlier = buckets.between(began - max(WEEK, 4 * length), began)
        # Segments have their own busy hours, so the same hours of earlier days are compared.
        earlier = earlier[(earlier.starts - began) % DAY < length]
        weight, observed = during.weight(), float(during.mean()[leader])
        usual_weight, expected = earlier.weight(), float(earlier.mean()[leader])
        if self.usual and weight:
            sums = self.usual.terms(during).sum(axis=0)[None]
            expected = float(Stretches.of(sums, self.usual.dispersion).expected[0, leader])
        elif not usual_weight:
            expected = observed
        stepped = self._state.level_since
        before = buckets.between(level_start, stepped if level_start < stepped < began else began)
        formerly = float(before.mean()[leader]) if len(before) else expected
        if not weight and not usual_weight:
            return None
        return Part(weight, observed, expected, usual_weight, formerly)


def _rollout_step(past: Buckets, response: Response) -> Floats:
    mean = past.between(past.starts[-1] - WEEK, math.inf).mean()
    drift = ROLLOUT_DRIFT * (logit(mean) - logit(response.profiles.prior))
    size: Floats = np.sqrt(ROLLOUT_STEP**2 + 2 * response.reference_error() ** 2 + drift**2)
    return size


def _as_share(mean_score: Floats, response: Response, hedge: Hedge) -> tuple[Floats, Floats]:
    """What the estimate makes of this mean score, and how far it moves when that does."""
    shifted = response.mix(mean_score)
    share = hedge(mean_score, Shares(shifted, shifted, shifted)).prevalence
    step = shifted - mean_score
    believed = np.divide(share - mean_score, step, out=np.ones(len(step)), where=abs(step) > 1e-9)
    return share, 1 + np.minimum(np.maximum(believed, 0), 1) * (response.amplification - 1)
