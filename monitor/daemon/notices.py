"""Hands the models' events to the notifier, and keeps its state in the store."""

import json
from collections.abc import Sequence

from monitor.events import Event, changes
from monitor.export.notify import Notifier
from monitor.export.services import Notice
from monitor.export.verdict import verdict
from monitor.report import Report
from monitor.store.store import DAEMON, Store, record

SAVE_SECONDS = 5
_RECORD = "notifications"


class Notices:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self.notifier = Notifier(store.daemon_records.get(_RECORD) if store else None, self._save)

    def tell(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.is_alert:
                self.notifier.send(_notice(event), quietly=event.handed_over)

    def catch_up(self, reports: Sequence[Report], urls: Sequence[str]) -> None:
        """After a start or a reload. A kill may have come between an alert and its notice."""
        firing = {_key(event): event for event in changes((), reports) if event.is_alert}
        for notice in self.notifier.firing:
            if notice.key not in firing:
                title = f"Ended: {notice.title}"
                self.notifier.send(Notice(notice.key, title, "", notice.severity, ended=True))
        self.tell(list(firing.values()))
        self.notifier.set_urls(urls)

    def _save(self, state: bytes) -> None:
        if self._store:
            stored = self._store.writer.submit(record(DAEMON, _RECORD, state))
            if not stored.result(SAVE_SECONDS):
                raise OSError("the state folder cannot be written")


def _key(event: Event) -> str:
    return json.dumps([event.report.model, event.report.segment, event.subject])


def _notice(event: Event) -> Notice:
    report, since = event.report, event.since
    place = f"{report.model}, segment {report.segment}" if report.segment else report.model
    return Notice(
        key=_key(event),
        title=f"{place}: {event.title}",
        body=f"{verdict(report)}\n\nAs of {report.time:%Y-%m-%d %H:%M:%S} UTC.",
        severity="critical" if event.critical else "warning",
        ended=event.turn == "ended",
        since=since.timestamp() if since else 0,
    )
