"""The latest rejection of each kind, and how many rows were rejected when."""

from bisect import bisect_left
from datetime import UTC, datetime

import msgspec

from monitor.batch import Rejection
from monitor.status import RecentRejection

MARKS = 500
# Such rows are another time's or another model's, so the window lacks nothing for them.
_OUTSIDE_THE_WINDOW = ("too_old", "wrong_version")


class Rejections(msgspec.Struct):
    latest: dict[str, RecentRejection] = {}  # the oldest first
    in_a_row: int = 0  # rows since the last one that was accepted
    total: int = 0
    marks: list[tuple[float, int]] = []  # a time, and the total before it

    def note(self, rejection: Rejection, now: float, source: str, *, labels: bool) -> None:
        _, reason, detail, rows = rejection
        key, time = f"{'labels' if labels else 'rows'} {reason}", datetime.fromtimestamp(now, UTC)
        # A detail may quote half of a surrogate pair, which UTF-8 cannot hold.
        detail = detail.encode(errors="replace").decode()
        self.latest.pop(key, None)
        self.latest[key] = RecentRejection(time, source, reason, detail, rows, labels)
        if labels:
            return
        self.in_a_row += rows
        if reason in _OUTSIDE_THE_WINDOW:
            return
        if not self.marks or now >= self.marks[-1][0] + 1:
            if len(self.marks) == MARKS:
                del self.marks[1 : MARKS // 2 : 2]  # older times get coarser
            self.marks.append((now, self.total))
        self.total += rows

    def since(self, time: float) -> int:
        """The rows that a window from this time on lacks."""
        first = bisect_left(self.marks, (time - 1, 0))
        return self.total - self.marks[first][1] if first < len(self.marks) else 0

    def shift(self, seconds: float) -> None:
        """Follow a step of the clock."""
        self.marks = [(time + seconds, total) for time, total in self.marks]
