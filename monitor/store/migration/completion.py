"""Fills in what the migration had to leave open, from the model that is about to run."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from monitor.model import Model
from monitor.quantify.profile import Profile
from monitor.quantify.quantifier import Quantifier
from monitor.rows import WHOLE, Rows
from monitor.span import Span
from monitor.store.codec import pack, unpack
from monitor.store.migration.history import Unread
from monitor.store.migration.sums import to_ledger
from monitor.tracking.change import Change, Opened, Seen, StoredStream, TrackerState, stream_key
from monitor.tracking.inbox import Inbox
from monitor.tracking.segment import SegmentState
from monitor.tracking.tracker import Tracker


def completed(changes: Sequence[Change], state: TrackerState, tracker: Tracker) -> Sequence[Change]:
    """For a new tracker to restore. It is the same object if nothing was left open."""
    for model, stream in zip(tracker.model.parts, tracker.running, strict=True):
        changes = _completed(changes, state, model, stream.opened, tracker.inbox)
    return changes


def _completed(
    changes: Sequence[Change], state: TrackerState, model: Model, running: Opened, inbox: Inbox
) -> Sequence[Change]:
    key = stream_key(model.classes)
    for name, segment in state.streams.get(key, {}).items():
        _find_ways(segment, name, model)

    unread = {at: unpack(each.unread, Unread) for at, each in enumerate(changes) if each.unread}
    unread = {at: old for at, old in unread.items() if stream_key(old.classes) == key}
    if not unread and all(each.opened.profiles for each in changes if each.opened):
        return changes
    changes = _with_profiles([each for at, each in enumerate(changes) if at not in unread], running)
    if not unread:
        return changes
    # A segment that had lost its place gets one again, if there is room.
    inbox.place({old.sums.days.segment: 0 for old in unread.values() if old.sums})
    placed = {"", *inbox.traffic()}
    kept = [old for old in unread.values() if not old.sums or old.sums.days.segment in placed]
    return _with_ledgers(changes, kept, model, running)


def _find_ways(state: SegmentState, segment: str, model: Model) -> None:
    """Those of a shift in format 1."""
    moves, baseline = state.shift.by_scores, model.baselines.get(segment)
    if baseline and not all(move.way for move in moves.on.values()):
        mix = dict(zip(model.classes, baseline.mix, strict=True))
        on = {
            name: replace(move, way=1 if state.emq.get(name, 1) > mix[name] else -1)
            for name, move in moves.on.items()
        }
        state.shift = replace(state.shift, by_scores=replace(moves, on=on))


def _with_profiles(changes: Sequence[Change], running: Opened) -> list[Change]:
    """Rows that came since the last snapshot are summed by the running model's reference.

    Those of other classes wait for a model that has them.
    """
    others, new = None, list[Change]()
    for change in changes:
        if opened := change.opened:
            same = set(opened.classes) == set(running.classes)
            others = None if same or opened.profiles else opened.classes
        if opened and not opened.profiles:
            classes = opened.classes
            if same:
                profile = running.profiles[0].reordered(list(map(running.classes.index, classes)))
            else:
                profile = Quantifier.from_prior(dict.fromkeys(classes, 1 / len(classes))).profile
            opened = replace(
                running,
                codes=opened.codes,
                identities=opened.identities,
                profiles=[profile],
                span=running.span if opened.span == Span() else opened.span,
                horizon=opened.horizon or running.horizon,
            )
        if others and change.rows and change.seen != Seen.SUMMED:
            new.insert(1, Change(unread=pack(Unread(others, rows=change.rows))))
            change = replace(change, rows=None)
        # Rejected rows would give the waiting stream ledgers, which would replace its old sums.
        new.append(replace(change, opened=opened, lost=None if others else change.lost))
    return new


def _with_ledgers(
    changes: list[Change], unread: list[Unread], model: Model, running: Opened
) -> list[Change]:
    """They end the snapshot of the model's stream, so that later changes apply to them."""
    none, order = Rows.empty(len(model.classes)), None
    window, waiting = [none], [none]
    at, opened, stream = 1, running, StoredStream()
    for place, change in enumerate(changes):
        if change.number:
            break
        if change.opened:
            classes = change.opened.classes
            same = set(classes) == set(model.classes)
            order = list(map(classes.index, model.classes)) if same else None
        if order and change.opened and change.stream:
            at, opened, stream = place + 1, change.opened, change.stream
        for table, rows in ((window, change.rows), (waiting, change.waiting)):
            if order and rows and change.seen == Seen.SUMMED:
                table.append(rows.reordered(order))

    tables = [(rows, dict(rows.by_segment())) for rows in map(Rows.join, (window, waiting))]
    codes, profiles, ledgers = changes[0].segments | {"": WHOLE}, dict[int, Profile](), []
    waits_from, erased_until = tables[1][0].times.min(initial=math.inf), -math.inf
    for old in (each.sums for each in unread if each.sums):
        name = old.days.segment
        own = (rows[members.get(codes.get(name, -1), slice(0))] for rows, members in tables)
        ledger, used, erased = to_ledger(old, model, waits_from, *own)
        profiles, erased_until = profiles | used, max(erased_until, erased)
        ledgers.append(Change(ledger=(name, ledger)))
    unsummed = [
        each.rows.reordered(list(map(each.classes.index, model.classes)))
        for each in unread
        if each.rows
    ]
    versions = {
        code: running.profiles[0].code for rows in unsummed for code, _ in rows.by_version()
    }
    stream = replace(stream, profiles=profiles, versions=versions, erased_until=erased_until)
    new = [Change(opened=running, stream=stream), *ledgers, *(Change(rows=r) for r in unsummed)]
    return [*changes[:at], *new, Change(opened=opened), *changes[at:]]
