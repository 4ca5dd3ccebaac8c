"""What has been learnt of a stream, and the pages that it gave, for a terminal."""

import calendar
from collections.abc import Mapping, Sequence

from monitor.config.values import spell_duration
from monitor.events import Event
from monitor.export.text import count, table
from monitor.export.verdict import percent
from monitor.tracking.usual_shares import ClassUsual


def describe_usual(usual: Mapping[str, ClassUsual] | str, timezone: str) -> list[str]:
    """`usual` may be a sentence on what is missing."""
    if isinstance(usual, str):
        return [f"There is no unusual alert yet: {usual}."]
    rhythmic = any(each.lowest < each.highest for each in usual.values())
    rows = [
        [
            *(name, percent(each.mean)),
            *(
                [_at(each.lowest, each.lowest_hour), _at(each.highest, each.highest_hour)]
                if each.lowest < each.highest
                else ["", ""]
            ),
            spell_duration(seconds) if (seconds := each.seconds_to_catch_doubling) else "never",
        ]
        for name, each in usual.items()
    ]
    found = f"a rhythm, in {timezone}" if rhythmic else "no daily or weekly rhythm"
    header = ("class", "usual share", "lowest", "highest", "doubled odds page within")
    return [f"The usual is learnt, and has {found}:", *table(header, rows)]


def describe_pages(pages: Sequence[tuple[str, Event]]) -> list[str]:
    """Each comes with the time or row at which it would have come."""
    if not pages:
        return ["You would have had no page."]
    rows = [[at, event.report.segment, event.title] for at, event in pages]
    heading = f"You would have had {count(len(pages), 'page')}:"
    return [heading, *table(("when", "segment", "what"), rows)]


def _at(share: float, hour: int) -> str:
    return f"{percent(share)} ({calendar.day_abbr[hour // 24]} {hour % 24:02}:00)"
