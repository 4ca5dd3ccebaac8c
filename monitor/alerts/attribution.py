"""Which segments account for a move of the whole."""

from collections.abc import Mapping
from typing import NamedTuple

# These only choose words. At most so many are named, until they account for this much of the move.
MOST_NAMED, ENOUGH = 3, 0.8
# They stand out if they moved this many times as far as the other segments, and those usually hold
# at least this part of the rows.
STANDING_OUT, LEAST_OTHERS = 3.0, 0.05


class Part(NamedTuple):
    """One segment during an incident. Scores are mean scores of the leading class."""

    traffic: float  # its share of the rows
    observed: float
    # The same for the time before, with the score moved by the whole's rhythm.
    usual_traffic: float
    expected: float


def account_for(whole: Part, segments: Mapping[str, Part]) -> tuple[str | None, tuple[str, ...]]:
    """A sentence without its full stop, if the segments say anything, and those that stand out."""
    if not segments or not (move := whole.observed - whole.expected):
        return None, ()
    within = {n: p.traffic * (p.observed - p.expected) / move for n, p in segments.items()}
    by_traffic = {
        name: (part.traffic - part.usual_traffic) * (part.expected - whole.expected) / move
        for name, part in segments.items()
    }
    if sum(by_traffic.values()) > max(sum(within.values()), 1 / 2):
        part = segments[name := max(by_traffic, key=by_traffic.__getitem__)]
        return (
            f'the segments\' shares of traffic moved, rather than the mix within them: "{name}" '
            f"went from {part.usual_traffic:.0%} to {part.traffic:.0%} of the rows"
        ), ()

    named: list[str] = []
    further = (name for name in within if within[name] > segments[name].usual_traffic)
    for name in sorted(further, key=within.__getitem__, reverse=True)[:MOST_NAMED]:
        if sum(within[each] for each in named) < ENOUGH:
            named.append(name)
    own, rows = sum(within[name] for name in named), sum(segments[name].traffic for name in named)
    rest = max(sum(within.values()), 1 - sum(by_traffic.values())) - own
    # A flood may be nearly all of the rows, so the others count by their usual share.
    others = 1 - sum(segments[name].usual_traffic for name in named)
    if own < 1 / 2 or others < LEAST_OTHERS or own * (1 - rows) < STANDING_OUT * rows * rest - 1e-6:
        return "no segment stands out", ()
    names = ", ".join(f'"{name}"' for name in named)
    subject = (
        f"the segment {names} accounts" if len(named) == 1 else f"the segments {names} account"
    )
    sentence = f"{subject} for {min(own, 1):.0%} of the move, with {rows:.0%} of the rows"
    return sentence, tuple(named)
