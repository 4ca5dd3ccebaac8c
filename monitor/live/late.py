"""A load of late rows may begin and end an alert at once, and no scrape or pager would see it.

So an alert is shown for as long as it lasted in the rows, up to a limit, from when it was found.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from monitor.events import Alert, firing
from monitor.report import Report

# Several times what a scrape, a rule's evaluation and Alertmanager's grouping take together.
LONGEST_HOLD = timedelta(minutes=15)
# How the names of each alert's fields begin. Of two figures for one class, the later stands.
_FIELDS: dict[Alert, tuple[str, ...]] = {
    "misfit": ("misfit",),
    "shift": ("shift", "recent"),
    "unusual": ("unusual", "usual", "recent"),
}


class _Known(NamedTuple):
    found: datetime  # by the tick's time
    fired: datetime  # by the rows'
    report: Report  # the latest in which it fired
    cleared: datetime | None = None


class LateAlerts:
    def __init__(self, reports: Sequence[Report]) -> None:
        self.latest = reports  # as the tracker gave them
        self._known: dict[tuple[str, Alert], _Known] = {}

    def shown(self, reports: Sequence[Report], now: datetime) -> list[Report]:
        """Takes the latest report of every segment, and the time of the tick."""
        before, self._known, self.latest, shown = self._known, {}, reports, []
        for report in reports:
            on = firing(report)
            for alert in _FIELDS:
                known = before.get(key := (report.segment, alert))
                if alert in on:
                    if known is None or firing(known.report)[alert] != on[alert]:
                        known = _Known(now, report.time, report)
                    self._known[key] = known._replace(report=report)
                elif known and known.report.classes.keys() == report.classes.keys():
                    cleared = known.cleared or report.time
                    if known.found <= now < known.found + min(cleared - known.fired, LONGEST_HOLD):
                        self._known[key] = known._replace(cleared=cleared)
                        report = _with_alert(report, alert, known.report, cleared)
            shown.append(report)
        return shown


def _with_alert(report: Report, alert: Alert, fired: Report, cleared: datetime) -> Report:
    def fields(source: Struct) -> dict[str, Any]:
        names = (name for name in source.__struct_fields__ if name.startswith(_FIELDS[alert]))
        return {name: getattr(source, name) for name in names}

    classes = {
        name: replace(own, **fields(then) | {"recent_end": cleared})
        if getattr(then := fired.classes[name], alert, False)
        else own
        for name, own in report.classes.items()
    }
    return replace(report, classes=classes, **fields(fired))
