"""Which segments account for a move of the whole."""

from collections.abc import Mapping
from typing import NamedTuple

ENOUGH = 0.8  # of the move, for the segments that are named
MOST_NAMED = 3
# Segments stand out if they moved this many times as far as the other rows, and those are at
# least this part of all.
STANDING_OUT, LEAST_OTHERS = 3.0, 0.05
MISMATCH = 1 / 4  # of the move. Up to there, the segments' usuals count as adding up to the whole's


class Part(NamedTuple):
    """One segment in the stretch of an incident. Scores are mean scores of the leading class."""

    weight: float
    observed: float
    expected: float
    usual_traffic: float  # its share of the whole's rows before the incident
    formerly: float  # before the incident, and before the segment last took a new level


def account_for(whole: Part, segments: Mapping[str, Part]) -> tuple[str | None, tuple[str, ...]]:
    """A sentence without its full stop, if the segments say anything, and those that stand out."""
    if not segments or not (move := whole.observed - whole.expected):
        return None, ()
    segments = _as_the_whole_knows_them(whole, segments)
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
        ), ()

    named: list[str] = []
    further = (name for name in within if within[name] > traffic[name])
    for name in sorted(further, key=within.__getitem__, reverse=True)[:MOST_NAMED]:
        if sum(within[each] for each in named) < ENOUGH:
            named.append(name)
    part, rows = (sum(shares[name] for name in named) for shares in (within, traffic))
    others = 1 - rows
    if part < 1 / 2 or others < LEAST_OTHERS or part * others < STANDING_OUT * rows * (1 - part):
        return "no segment stands out", ()
    names = ", ".join(f'"{name}"' for name in named)
    subject = (
        f"the segment {names} accounts" if len(named) == 1 else f"the segments {names} account"
    )
    return f"{subject} for {min(part, 1):.0%} of the move, with {rows:.0%} of the rows", tuple(
        named
    )


def _as_the_whole_knows_them(whole: Part, segments: Mapping[str, Part]) -> dict[str, Part]:
    """A segment may already take a level for usual that is still news to the whole."""
    parts, move = dict(segments), whole.observed - whole.expected
    gap = sum(p.usual_traffic * (p.expected - whole.expected) for p in parts.values()) / move
    learnt = {n: p.usual_traffic * (p.expected - p.formerly) / move for n, p in parts.items()}
    for name in sorted(learnt, key=learnt.__getitem__, reverse=True):
        if gap > MISMATCH and 0 < learnt[name] < 2 * gap:
            parts[name] = parts[name]._replace(expected=parts[name].formerly)
            gap -= learnt[name]
    return parts
