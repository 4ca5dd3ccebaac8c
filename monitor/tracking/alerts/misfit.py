"""One segment's misfit alert: on while a misfit is new, or much worse than it was."""

import msgspec
import numpy as np

from monitor.drift.margin import leniency
from monitor.model import Model
from monitor.quantify.audit import contradicted
from monitor.quantify.misfit import CLEARING, Stuck, Unexplained
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.weights import cautious_rows
from monitor.rows import Rows
from monitor.tracking.estimator import Reading
from monitor.tracking.stretch import Audited

MISFIT_BUDGET = 0.2  # its share of the false-alarm budget
PLAIN_MISFIT = 2.0  # times the thresholds
HARD_LABELS = (
    "every score is 0 or 1, unlike the reference's: the server is sending predicted labels. "
    "Set it to send probabilities"
)
WRONG_PRIOR = (
    "the scores cannot be calibrated to the stated training_prior, or one class has taken over. "
    "A model trained with balanced weights assumes even shares. Give a reference to be sure"
)

# A misfit that the interval allows for is no news after this many windows, until its odds grow by
# this factor. A window without it takes back a part of one, so one that comes and goes is learnt
# too, and one that has ended is news again some twenty windows later.
NEWS_WINDOWS, MUCH_WORSE = 5.0, 2.0
FORGETTING, MOST_WINDOWS = 0.1, 7.0
# A misfit that began in the newest rows has its full size only once it fills the window.
GROWING_WINDOWS = 1.25


class Habit(msgspec.Struct, omit_defaults=True):
    """How used a stream is to one kind of misfit."""

    windows: float = 0  # that it has lasted
    odds: float = 0  # of the share of rows that it had once it was full-grown

    def learn(self, share: float | None, windows: float) -> bool:
        """Take its size, if any, after a round of so many windows. True if it is much worse."""
        if share is None:
            self.windows = max(self.windows - FORGETTING * windows, 0)
            self.odds = self.odds if self.windows else 0
            return False
        odds = share / max(1 - share, 0.01)
        if worse := self.windows >= GROWING_WINDOWS and odds > MUCH_WORSE * self.odds:
            self.windows = 0
        if self.windows < GROWING_WINDOWS:
            self.odds = max(self.odds, odds)
        self.windows = min(self.windows + windows, MOST_WINDOWS)
        return worse


class MisfitState(msgspec.Struct, omit_defaults=True):
    since: float | None = None
    # What is amiss now, whether or not it is news.
    by_labels: str | None = None
    by_stuck: str | None = None
    by_scores: str | None = None
    habits: dict[str, Habit] = {}  # for each of those three
    allowed_for: bool = False  # whether the interval has given up on label shift


class MisfitAlert:
    def __init__(self, model: Model, state: MisfitState) -> None:
        self._model, self._state = model, state
        self._shares: dict[str, float] = {}  # of each kind, when it was last found

    @property
    def firing(self) -> bool | None:
        """None where its silence would mean nothing."""
        tested = self._model.quantifier.reference is not None or self._model.config.labels.sampling
        return True if self.reason else False if tested else None

    @property
    def reason(self) -> str | None:
        news = [
            reason for kind, reason in self._reasons().items() if reason and self._is_news(kind)
        ]
        return "; ".join(news) or None

    @property
    def since(self) -> float | None:
        return self._state.since if self.firing else None

    def fault(self, quantifier: Quantifier, rows: Rows) -> str | None:
        """Why these rows allow no estimate at all, if they do not."""
        test = quantifier.misfit_test
        return HARD_LABELS if test and test.are_hard_labels(rows.scores) else None

    def judge(
        self,
        quantifier: Quantifier,
        rows: Rows,
        reading: Reading,
        now: float,
        chance: float,
        margin: float,
        *,
        in_full: bool,
        paging: bool,
    ) -> None:
        """Unless `in_full`, as at the end of a round, it stays on, and needs a plain misfit.

        Otherwise one near the threshold would come and go from tick to tick. While another alert is
        `paging`, somebody needs to know of any misfit at once.
        """
        state, stuck = self._state, reading.found.stuck
        bar = 1 if in_full else (1 if paging else PLAIN_MISFIT) * CLEARING**margin
        if in_full or (stuck and (state.by_stuck or stuck.evidence > bar)):
            state.by_stuck = stuck and self._note("stuck", stuck.share, self._spell(stuck))
        if (test := quantifier.misfit_test) is None:
            # A wrong prior never becomes a habit: it stays until the config is mended.
            state.by_scores = WRONG_PRIOR if reading.found.wrong_prior else None
        elif in_full or self._is_news("scores"):
            weights = rows.weighting()
            found = test.unexplained(
                *(rows.predicted, rows.confidence, weights, cautious_rows(len(rows), weights)),
                reading.estimate.if_shifted,
                bar=CLEARING if state.by_scores else bar,
                chance=MISFIT_BUDGET * chance,
            )
            if found or in_full:
                state.by_scores = found and self._note("scores", found.share, self._locate(found))
        self._date(now)

    def learn(self, reading: Reading, windows: float, now: float) -> None:
        """Get used to what was just judged, after a round of so many windows."""
        state = self._state
        for kind, reason in self._reasons().items():
            share = self._shares.get(kind) if reason else None
            if share is not None or kind in state.habits:
                worse = state.habits.setdefault(kind, Habit()).learn(share, windows)
                state.since = None if worse else state.since
        state.allowed_for = reading.estimate.basis != "label_shift"
        self._date(now)

    def judge_audit(self, audited: Audited | None, now: float, margin: float) -> None:
        state = self._state
        lenient = leniency(state.by_labels is not None, margin * self._is_news("labels"))
        state.by_labels = None
        if audited and (estimate := audited.estimate):
            worst = contradicted(audited.audit, estimate, float(CLEARING**lenient))
            if worst is not None:
                labels, scores = float(audited.audit.prevalence[worst]), estimate.prevalence[worst]
                reason = (
                    f'late labels put "{self._model.classes[worst]}" at {labels:.1%} '
                    f"where the scores said {scores:.1%}"
                )
                state.by_labels = self._note("labels", abs(labels - float(scores)), reason)
        self._date(now)

    def _is_news(self, kind: str) -> bool:
        habit = self._state.habits.get(kind)
        return not (self._state.allowed_for and habit and habit.windows > NEWS_WINDOWS)

    def _reasons(self) -> dict[str, str | None]:
        state = self._state
        by_labels = state.by_labels if self._model.config.labels.sampling else None
        return {"labels": by_labels, "stuck": state.by_stuck, "scores": state.by_scores}

    def _note(self, kind: str, share: float, reason: str) -> str:
        self._shares[kind] = share
        return reason

    def _date(self, now: float) -> None:
        self._state.since = (self._state.since or now) if self.reason else None

    def _named(self, predicted: int) -> int:
        """The class whose score to quote. Of two, users know the rarer one's."""
        prior = self._model.quantifier.expected_mix
        return int(1 - prior.argmax()) if len(prior) == 2 else predicted

    def _spell(self, stuck: Stuck) -> str:
        named = self._named(int(stuck.row.argmax()))
        return (
            f"{_percent(stuck.share)} of rows have exactly {stuck.row[named]:.4g} "
            f'for "{self._model.classes[named]}"'
        )

    def _locate(self, found: Unexplained) -> str:
        named, ends = self._named(found.predicted), np.array([found.lowest, found.highest])
        low, high = (f"{end:.2g}" for end in (ends if named == found.predicted else 1 - ends[::-1]))
        where = f"near {low}" if low == high else f"from {low} to {high}"
        return (
            f"{_percent(found.share)} of the scores fit no mix of the reference's classes, "
            f"with the largest excess {where} "
            f'for "{self._model.classes[named]}"'
        )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.02 else f"{100 * share:.1g}%"
