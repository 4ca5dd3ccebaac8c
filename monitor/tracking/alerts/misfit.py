"""One segment's misfit alert."""

from weakref import WeakKeyDictionary

import msgspec

from monitor.drift.misfit import MisfitTest, contradicted
from monitor.model import Model
from monitor.quantify.quantifier import Quantifier, effective_rows
from monitor.rows import Rows
from monitor.tracking.estimator import Reading
from monitor.tracking.stretch import Audited

MISFIT_BUDGET = 0.2  # its share of the false-alarm budget
HARD_LABELS = (
    "every score is 0 or 1, unlike the reference's: the server is sending predicted labels. "
    "Set it to send probabilities"
)

# Segments that share a reference share its cells.
_TESTS: WeakKeyDictionary[Quantifier, MisfitTest] = WeakKeyDictionary()


class MisfitState(msgspec.Struct, omit_defaults=True):
    since: float | None = None
    by_scores: str | None = None
    by_labels: str | None = None


class MisfitAlert:
    def __init__(self, model: Model, state: MisfitState) -> None:
        self._model, self._state = model, state

    @property
    def firing(self) -> bool | None:
        """None where nothing could raise it."""
        possible = (
            self._model.quantifier.reference is not None or self._model.config.labels.sampling
        )
        return self.reason is not None if possible else None

    @property
    def reason(self) -> str | None:
        by_labels = self._state.by_labels if self._model.config.labels.sampling else None
        return "; ".join(filter(None, [by_labels, self._state.by_scores])) or None

    @property
    def since(self) -> float | None:
        return self._state.since if self.firing else None

    def fault(self, quantifier: Quantifier, rows: Rows) -> str | None:
        """Why these rows allow no estimate at all, if they do not."""
        test = _test(quantifier)
        return HARD_LABELS if test and test.are_hard_labels(rows.scores) else None

    def judge(
        self, quantifier: Quantifier, rows: Rows, reading: Reading, now: float, chance: float
    ) -> None:
        share, state, weights = None, self._state, rows.weighting()
        if test := _test(quantifier):
            share = test.unexplained(
                *(rows.predicted, rows.confidence, weights, effective_rows(len(rows), weights)),
                reading.estimate.prevalence,
                firing=state.by_scores is not None,
                chance=MISFIT_BUDGET * chance,
            )
        state.by_scores = (
            None
            if share is None
            else f"{share:.0%} of the scores fit no mix of the reference's classes"
        )
        self._date(now)

    def judge_audit(self, audited: Audited | None, now: float) -> None:
        state = self._state
        firing, state.by_labels = state.by_labels is not None, None
        if audited and (estimate := audited.estimate):
            worst = contradicted(audited.audit, estimate, audited.rows, firing)
            if worst is not None:
                state.by_labels = (
                    f'late labels put "{self._model.classes[worst]}" at '
                    f"{audited.audit.prevalence[worst]:.1%} "
                    f"where the scores said {estimate.prevalence[worst]:.1%}"
                )
        self._date(now)

    def _date(self, now: float) -> None:
        state = self._state
        state.since = (state.since or now) if state.by_scores or state.by_labels else None


def _test(quantifier: Quantifier) -> MisfitTest | None:
    if quantifier.reference is not None and quantifier not in _TESTS:
        _TESTS[quantifier] = MisfitTest(*quantifier.reference)
    return _TESTS.get(quantifier)
