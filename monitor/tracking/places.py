"""Which segments have a place, and the codes that their rows carry."""

import heapq
from collections.abc import Collection, Iterator, Mapping
from itertools import count

from monitor.config.values import DAY

# To take another's place, a segment needs twice its traffic, and this many rows more.
CHALLENGE_ROWS = 5
CANDIDATES = 5000  # names without a place whose traffic is remembered
HALF_LIFE = 7 * DAY  # of traffic, so that a weekend's silence does not cost a place


class Places:
    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.traffic: dict[str, float] = {}  # recent rows, by name

    def assign(
        self, rows: Mapping[str, int], room: int, reserved: Collection[str], busy: Collection[str]
    ) -> tuple[dict[str, int], dict[str, int]]:
        """Count rows by segment, and give the codes that were newly given and given up.

        Each of `reserved` has a place, however many others came first. None of `busy` loses its.
        """
        codes, traffic = self.codes, self.traffic
        for name, added in rows.items():
            traffic[name] = traffic.get(name, 0) + added
        if not (new := [name for name in rows if name not in codes]):
            return {}, {}
        room -= len(codes) + sum(name not in codes for name in reserved)
        admitted = [name for name in new if name in reserved]
        others = sorted((n for n in new if n not in reserved), key=lambda name: -traffic[name])
        admitted += others[: max(room, 0)]
        challengers = [name for name in others[max(room, 0) :] if traffic[name] > CHALLENGE_ROWS]
        holders = (name for name in codes if name not in reserved and name not in busy)
        weakest = heapq.nsmallest(len(challengers), holders, key=lambda n: traffic.get(n, 0))
        retired = {}
        for name, holder in zip(challengers, weakest, strict=False):
            if traffic[name] > 2 * traffic.get(holder, 0) + CHALLENGE_ROWS:
                retired[holder] = codes.pop(holder)
                admitted.append(name)
        given = dict(zip(admitted, self._free_codes(), strict=False))
        codes |= given
        if len(traffic) > len(codes) + 2 * CANDIDATES:
            kept = heapq.nlargest(CANDIDATES, traffic.keys() - codes, key=traffic.__getitem__)
            self.traffic = {name: traffic.get(name, 0) for name in (*codes, *kept)}
        return given, retired

    def fade(self, seconds: float) -> None:
        factor = 0.5 ** (seconds / HALF_LIFE)
        self.traffic = {name: rows * factor for name, rows in self.traffic.items()}

    def _free_codes(self) -> Iterator[int]:
        taken = set(self.codes.values())
        return (code for code in count(1) if code not in taken)
