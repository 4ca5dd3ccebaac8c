"""One segment's misfit alert: on while a misfit is new, or much worse than it was."""

import msgspec
import numpy as np

from monitor.drift.margin import leniency
from monitor.model import Model
from monitor.quantify.audit import contradicted
from monitor.quantify.misfit import Stuck, Unexplained
from monitor.quantify.quantifier import Quantifier
from monitor.quantify.weights import cautious_rows
from monitor.rows import Rows
from monitor.tracking.estimator import Reading
from monitor.tracking.stretch import Audited

MISFIT_BUDGET = 0.2  # its share of the false-alarm budget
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


class Habit(msgspec.Struct, omit_defaults=True):
    """How used a stream is to one kind of misfit."""

    windows: float = 0  # that it has lasted
    odds: float = 0  # of the share of rows that it had by the end of its first window

    def note(self, share: float) -> bool:
        """Take its present size, and say whether it has become much worse."""
        odds = share / max(1 - share, 0.01)
        worse = self.windows >= 1 and odds > MUCH_WORSE * self.odds
        if worse:
            self.windows = 0
        if self.windows < 1:
            self.odds = max(self.odds, odds)
        return worse

    def age(self, windows: float, *, present: bool) -> None:
        step = windows if present else -FORGETTING * windows
        self.windows = min(max(self.windows + step, 0), MOST_WINDOWS)
        if not present and not self.windows:
            self.odds = 0


class MisfitState(msgspec.Struct, omit_defaults=True):
    since: float | None = None
    # What is amiss now, whether or not it is news.
    by_labels: str | None = None
    by_stuck: str | None = None
    by_scores: str | None = None
    habits: dict[str, Habit] = {}  # for each of those three
    allowed_for: bool = False  # whether the interval has given up on label shift
    judged_at: float = 0  # in windows


class MisfitAlert:
    def __init__(self, model: Model, state: MisfitState) -> None:
        self._model, self._state = model, state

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
    ) -> None:
        state, weights, stuck, unexplained = (
            self._state,
            rows.weighting(),
            reading.found.stuck,
            None,
        )
        if not self._is_news("scores"):
            margin = 0  # No event would show it, and the habit would learn from it.
        if test := quantifier.misfit_test:
            unexplained = test.unexplained(
                *(rows.predicted, rows.confidence, weights, cautious_rows(len(rows), weights)),
                reading.estimate.if_shifted,
                firing=float(leniency(state.by_scores is not None, margin)),
                chance=MISFIT_BUDGET * chance,
            )
        state.by_stuck = self._note("stuck", stuck.share, self._spell(stuck)) if stuck else None
        # A wrong prior is never noted as a habit: it stays until the config is mended.
        state.by_scores = WRONG_PRIOR if reading.found.wrong_prior else None
        if unexplained:
            state.by_scores = self._note("scores", unexplained.share, self._locate(unexplained))
        for kind, habit in state.habits.items():
            habit.age(
                max(reading.windows - state.judged_at, 0), present=bool(self._reasons()[kind])
            )
        state.judged_at, state.allowed_for = reading.windows, reading.basis != "label_shift"
        self._date(now)

    def judge_audit(self, audited: Audited | None, now: float) -> None:
        state = self._state
        firing, state.by_labels = state.by_labels is not None, None
        if audited and (estimate := audited.estimate):
            worst = contradicted(audited.audit, estimate, firing)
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
        if self._state.habits.setdefault(kind, Habit()).note(share):
            self._state.since = None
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
