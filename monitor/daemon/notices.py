"""One notice for each incident, however many segments share it, and one for its end."""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from monitor.events import Event, changes, firing, is_silent
from monitor.export.notify import Notifier
from monitor.export.services import Notice
from monitor.export.text import printable
from monitor.export.verdict import Clock, listed, message, verdict
from monitor.figure import figure, leading
from monitor.report import Report
from monitor.store.store import DAEMON, Store, record

# A change that began at most this many seconds after a notice is the one that it told of.
TOGETHER = 15 * 60
NAMED = 50  # segments
SAVE_SECONDS = 5
_RECORD = "notifications"


class Incidents:
    """The notices that have had no end, and the segments that keep each one open."""

    def __init__(self, notices: Iterable[Notice] = ()) -> None:
        self.open = {each.key: each for each in notices}

    def update(
        self, events: Sequence[Event], clock: Clock | None = None
    ) -> Iterator[tuple[Event, Notice]]:
        """The beginnings and ends that one tick's events call for."""
        news: dict[str, list[Event]] = {}
        ends: dict[str, Event] = {}
        # Ends, then the oldest alert first, so that every replica gives an incident the same key.
        for event in sorted((each for each in events if each.is_alert), key=_order):
            key, segment, since = _key(event), event.report.segment, _since(event)
            akin = [each for each in self.open.values() if _akin(each.key, event)]
            # A silent segment would keep the notice of others open for ever.
            silent = event.turn == "changed" and is_silent(event.report)
            if silent or event.turn == "ended":
                left = (each for each in akin if not (silent and each.key == key))
                for notice in (each for each in left if segment in each.firing):
                    self._keep(notice, {s: at for s, at in notice.firing.items() if s != segment})
                    ends.setdefault(notice.key, event._replace(turn="ended"))
            elif any(each.firing.get(segment) == since for each in akin):
                continue
            elif host := next((each for each in akin if _tells_of(each, event)), None):
                self._keep(host, host.firing | {segment: since})
                news.get(host.key, []).append(event)
            else:
                others = self.open[key].firing if key in self.open else {}
                self.open[key], news[key] = _opened(event, others | {segment: since}), [event]
        for key, together in news.items():
            event, self.open[key] = _beginning(self.open[key], together, clock)
            yield event, self.open[key]
        for key, event in ends.items():
            if not self.open[key].firing:
                yield event, _end(self.open.pop(key), event, clock)

    def _keep(self, notice: Notice, segments: dict[str, float]) -> None:
        self.open[notice.key] = replace(notice, firing=segments)


class Notices:
    """Hands them to the notifier, whose state it keeps in the store."""

    def __init__(self, store: Store | None) -> None:
        self._store, self._lock = store, threading.Lock()
        self.notifier = Notifier(store.daemon_records.get(_RECORD) if store else None, self._save)

    def tell(self, events: Sequence[Event]) -> None:
        if not (events := [event for event in events if event.is_alert]):
            return
        with self._lock:
            incidents = Incidents(before := self.notifier.firing)
            for event, notice in incidents.update(events, Clock(datetime.now(UTC))):
                # Another replica can end an incident only while the alert that began it fires.
                moves = any(_key(each) == notice.key for each in events)
                self.notifier.send(notice, quietly=event.handed_over and moves)
            for old in before:
                if (new := incidents.open.get(old.key)) and new != old:
                    self.notifier.send(new, quietly=True)

    def catch_up(self, reports: Sequence[Report], urls: Sequence[str]) -> None:
        """After a start or a reload. A kill may have come between an alert and its notice."""
        events = [event for event in changes((), reports) if event.is_alert]
        with self._lock:
            for notice in Incidents(self.notifier.firing).open.values():
                on = {event.report.segment for event in events if _akin(notice.key, event)}
                if left := {s: since for s, since in notice.firing.items() if s in on}:
                    self.notifier.send(replace(notice, firing=left), quietly=True)
                else:
                    title = f"Ended: {notice.title}"
                    self.notifier.send(Notice(notice.key, title, "", notice.severity, ended=True))
        self.tell([e._replace(turn="changed") if is_silent(e.report) else e for e in events])
        self.notifier.set_urls(urls)

    def _save(self, state: bytes) -> None:
        if self._store:
            stored = self._store.writer.submit(record(DAEMON, _RECORD, state))
            if not stored.result(SAVE_SECONDS):
                raise OSError("the state folder cannot be written")


def _key(event: Event) -> str:
    return json.dumps([event.report.model, event.report.segment, event.subject])


def _akin(key: str, event: Event) -> bool:
    model, _, subject = json.loads(key)
    return (model, subject) == (event.report.model, event.subject)


def _since(event: Event) -> float:
    return event.since.timestamp() if event.since else 0


def _order(event: Event) -> tuple[bool, float, str]:
    return event.turn != "ended", _since(event), event.report.segment


def _tells_of(notice: Notice, event: Event) -> bool:
    """Whether someone who has had the notice would learn nothing from the event."""
    report, segment = event.report, event.report.segment
    if event.alone or (event.critical and notice.severity != "critical"):
        return False
    top = leading(report, event.subject)
    if report.multi_label and notice.move and notice.move[0] != top.name:
        return False
    began = event.since
    if notice.move and notice.move[0] in report.classes:
        own = figure(report, notice.move[0], event.subject)
        if own.way != notice.move[1]:
            return False
        began = began if segment in notice.firing else own.start or began
    if segment and "" in notice.firing:
        return True
    soon = began is None or began.timestamp() <= notice.since + TOGETHER
    return soon and notice.key != _key(event)


def _opened(event: Event, segments: dict[str, float]) -> Notice:
    top = leading(event.report, event.subject)
    return Notice(
        *(_key(event), "", "", "critical" if event.critical else "warning"),
        since=_since(event),
        firing=segments,
        move=(top.name, top.way) if top.firing and event.subject != "misfit" and top.way else None,
    )


def _beginning(
    notice: Notice, together: Sequence[Event], clock: Clock | None
) -> tuple[Event, Notice]:
    """In the words of the whole, or else of the segment that moved most."""
    ranked = sorted(
        together, key=lambda e: (bool(e.report.segment), -leading(e.report, e.subject).surprise)
    )
    event, report = ranked[0], ranked[0].report
    lines = message(report, clock, event.subject)
    place = f"{report.model}, segment {report.segment}" if report.segment else report.model
    if others := [each.report.segment for each in ranked[1:]]:
        lines.append(f"Also in {listed(others, NAMED)}.")
        if report.segment:
            place, lines[0] = f"{report.model}, {len(ranked)} segments", _placed(report, lines[0])
    body = "\n".join(map(printable, lines))
    return event, replace(notice, title=f"{place}: {event.title}", body=body)


def _end(notice: Notice, event: Event, clock: Clock | None) -> Notice:
    """It speaks of the class that the beginning did."""
    report, name = event.report, notice.move[0] if notice.move else ""
    own = figure(report, name, event.subject) if name in report.classes else None
    place = notice.title.rsplit(f": {event.subject} ", 1)[0]
    gone = event.subject in firing(report)  # silent, dropped, or with another replica
    line = "No more rows arrive here." if gone else verdict(report, clock, own)
    body = printable(_placed(report, line))
    return replace(notice, title=f"{place}: {event.title}", body=body, ended=True)


def _placed(report: Report, line: str) -> str:
    return f"In {report.segment}: {line}" if report.segment else line
