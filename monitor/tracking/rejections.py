"""The latest rejection of each kind."""

from datetime import UTC, datetime

import msgspec

from monitor.batch import Rejection
from monitor.status import RecentRejection


class Rejections(msgspec.Struct):
    latest: dict[str, RecentRejection] = {}  # the oldest first
    in_a_row: int = 0  # rows since the last one that was accepted

    def note(self, rejection: Rejection, now: float, source: str, *, labels: bool) -> None:
        _, reason, detail, rows = rejection
        key, time = f"{'labels' if labels else 'rows'} {reason}", datetime.fromtimestamp(now, UTC)
        # A detail may quote half of a surrogate pair, which UTF-8 cannot hold.
        detail = detail.encode(errors="replace").decode()
        self.latest.pop(key, None)
        self.latest[key] = RecentRejection(time, source, reason, detail, rows, labels)
        self.in_a_row += 0 if labels else rows
