"""What one segment carries across restarts and reloads."""

import msgspec

from monitor.report import State
from monitor.tracking.alerts.changes import ChangePointsState
from monitor.tracking.alerts.misfit import MisfitState
from monitor.tracking.alerts.shift import ShiftState
from monitor.tracking.alerts.unusual import UnusualState
from monitor.tracking.estimator import EstimatorState
from monitor.tracking.traffic import Traffic


class SegmentState(msgspec.Struct, omit_defaults=True):
    traffic: Traffic = msgspec.field(default_factory=Traffic)
    estimator: EstimatorState = msgspec.field(default_factory=EstimatorState)
    shift: ShiftState = msgspec.field(default_factory=ShiftState)
    unusual: UnusualState = msgspec.field(default_factory=UnusualState)
    misfit: MisfitState = msgspec.field(default_factory=MisfitState)
    change_points: ChangePointsState = msgspec.field(default_factory=ChangePointsState)
    last_state: State = "too_few_rows"
    last_estimate: float | None = None
    unjudged_rows: int = 0  # that came since the alerts were last judged
    judged_by: str = ""  # a digest of the settings that they were judged by

    @property
    def alerting(self) -> bool:
        return bool(self.shift.since or self.unusual.incident)

    @property
    def paging(self) -> bool:
        return bool(self.unusual.incident if self.unusual.learnt else self.shift.since)

    def for_version(self, earlier: "SegmentState | None") -> "SegmentState":
        """What holds for another version with the same classes, given how that one was left.

        An incident goes on through a rollout. What was learnt of the scores does not.
        """
        earlier = earlier or SegmentState()
        shift = self.shift if self.shift.since or not earlier.shift.since else earlier.shift
        return msgspec.structs.replace(
            self, estimator=earlier.estimator, misfit=earlier.misfit, shift=shift
        )
