"""Keeps what other versions of a model left behind, and hands it back when one returns."""

import msgspec

from monitor.config.model import MONTH
from monitor.tracking.change import Aside, Change, Version
from monitor.tracking.clock import Gap, running_age

WINDOWS_SET_ASIDE = 3


class Versions:
    def __init__(self, running: Version) -> None:
        self._running = running
        self._asides: dict[int, Aside] = {}  # by code

    def sort(self, held: Aside) -> Aside:
        """Set aside what does not apply to the running version, and give the rest in its order.

        Labels, and the rows that wait for them, apply as long as the classes are the same.
        """
        version, classes = held.version, self._running.identity.classes
        theirs = version.identity.classes
        if set(theirs) != set(classes):
            self._keep(held)
            return Aside(self._running, held.left)
        if version.code != self._running.code:
            self._keep(Aside(version, held.left, held.rows, segments=held.segments))
            held = Aside(version, held.left, waiting=held.waiting, labels=held.labels)
        return _in_order(held, classes)

    def snapshot(self) -> list[Change]:
        return [
            Change(aside=Aside(a.version, a.left, [*a.rows], [*a.waiting], [*a.labels], a.segments))
            for a in self._asides.values()
        ]

    def edit(self, change: Change) -> None:
        for aside in self._asides.values():
            aside.rows = list(map(change.edit, aside.rows))
            aside.waiting = list(map(change.edit, aside.waiting))
            aside.labels = list(map(change.edit_labels, aside.labels))
            aside.left = change.clock_step.apply_to(aside.left) if change.clock_step else aside.left

    def expire(self, now: float, gaps: tuple[Gap, ...]) -> None:
        newest_first = sorted(self._asides.values(), key=lambda aside: -aside.left)
        for place, aside in enumerate(newest_first):
            age, version = running_age(aside.left, now, gaps), aside.version
            if place >= WINDOWS_SET_ASIDE or age > min(version.span.max_age, MONTH):
                aside.rows = []
            if age > max(version.horizon, MONTH):
                del self._asides[version.code]

    def _keep(self, held: Aside) -> None:
        if not (held.rows or held.waiting or held.labels or held.segments):
            return
        code = held.version.code
        aside = self._asides.setdefault(code, Aside(held.version, held.left))
        held = _in_order(held, aside.version.identity.classes)
        aside.rows += held.rows
        aside.waiting += held.waiting
        aside.labels += held.labels
        aside.left, aside.segments = max(aside.left, held.left), held.segments or aside.segments


def _in_order(held: Aside, classes: tuple[str, ...]) -> Aside:
    if (theirs := held.version.identity.classes) == classes:
        return held
    order = list(map(theirs.index, classes))
    return msgspec.structs.replace(
        held,
        rows=[rows.reordered(order) for rows in held.rows],
        waiting=[rows.reordered(order) for rows in held.waiting],
        labels=[labels.reordered(order) for labels in held.labels],
    )
