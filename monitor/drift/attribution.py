"""Which segments account for a move of the whole."""

from collections.abc import Mapping
from typing import NamedTuple

ENOUGH = 0.8  # of the move, for the segments that are named
MOST_NAMED = 3
# Segments stand out if their part of the move is this many times their part of the traffic.
STANDING_OUT = 1.25


class Part(NamedTuple):
    """One segment in the stretch of an incident. Scores are mean scores of the leading class."""

    weight: float
    observed: float
    expected: float
    usual_traffic: float  # its share of the whole's rows before the incident


def account_for(whole: Part, segments: Mapping[str, Part]) -> str | None:
    """A sentence without its full stop, or None where the segments say nothing."""
    if not segments or not (move := whole.observed - whole.expected):
        return None
    traffic = {name: part.weight / whole.weight for name, part in segments.items()}
    within = {n: traffic[n] * (p.observed - p.expected) / move for n, p in segments.items()}
    by_traffic = {
        name: (traffic[name] - part.usual_traffic) * (part.expected - whole.expected) / move
        for name, part in segments.items()
    }
    if sum(by_traffic.values()) > max(sum(within.values()), 1 / 2):
        name = max(by_traffic, key=by_traffic.__getitem__)
        return (
            f'the segments\' shares of traffic moved, rather than the mix within them: "{name}" '
            f"went from {segments[name].usual_traffic:.0%} to {traffic[name]:.0%} of the rows"
        )

    named: list[str] = []
    for name in sorted(within, key=within.__getitem__, reverse=True)[:MOST_NAMED]:
        if sum(within[each] for each in named) < ENOUGH and within[name] > 0:
            named.append(name)
    part, rows = (sum(shares[name] for name in named) for shares in (within, traffic))
    if part < 1 / 2 or part < STANDING_OUT * rows:
        return "no segment stands out"
    names = ", ".join(f'"{name}"' for name in named)
    subject = (
        f"the segment {names} accounts" if len(named) == 1 else f"the segments {names} account"
    )
    return f"{subject} for {min(part, 1):.0%} of the move, with {rows:.0%} of the rows"
