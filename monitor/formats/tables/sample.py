"""What a table's first rows say about each of its columns."""

import shlex
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.formats.cells import numbers
from monitor.formats.printed import read_printed
from monitor.formats.refusal import show
from monitor.formats.schema import MISSING, loose
from monitor.formats.tables.table import Table
from monitor.formats.tables.words import mentions_score
from monitor.quantify.scores import unusable

MOST = 0.9  # of the rows. A total or a few slips must not change what a column is taken for.


class Sample:
    def __init__(self, table: Table) -> None:
        self.names = [name for name in table.names if name]
        self.headed = table.headed
        self.cells = cache(table.sample)
        self.numbers = cache(lambda name: numbers(self.cells(name)))

    def is_numeric(self, name: str) -> bool:
        filled = sum(cell is not None and cell != "" for cell in self.cells(name))
        return bool(2 * np.isfinite(self.numbers(name)).sum() > filled)

    def has_fractions(self, name: str) -> bool:
        values = self.numbers(name)
        return self.is_numeric(name) and bool((values[np.isfinite(values)] % 1).any())

    def holds_probabilities(self, name: str) -> bool:
        """Not counting a column of only 0 and 1, which is as likely to hold classes."""
        values = self.numbers(name)
        values = values[np.isfinite(values)]
        within = (values >= 0) & (values <= 1)
        return self.is_numeric(name) and within.mean() > MOST and bool((values[within] % 1).any())

    def matrix(self, names: Collection[str]) -> Floats:
        return np.column_stack([self.numbers(name) for name in names])

    def sum_to_one(self, names: Collection[str]) -> bool:
        scores = self.matrix(names)
        scores = scores[np.isfinite(scores).all(axis=1)]
        return len(scores) > 0 and bool((~unusable(scores)).mean() > 1 / 2)

    def labels(self, name: str) -> list[str]:
        """The cells in their loose spelling, "" for a missing one."""
        spelled = {cell: loose(cell) for cell in set(map(str, self.cells(name)))}
        found = (spelled[str(cell)] for cell in self.cells(name))
        return ["" if label in MISSING else label for label in found]

    def nested(self, name: str) -> list[Any]:
        """The first few cells as lists or mappings, if that is what the column holds."""
        cells = [cell for cell in self.cells(name)[:20] if cell is not None and cell != ""]
        found = [read_printed(cell) if type(cell) is str else cell for cell in cells]
        found = [cell for cell in found if type(cell) in (list, dict) and cell]
        return found if 2 * len(found) > len(cells) else []

    def likely_scores(self) -> list[str]:
        found = [name for name in self.names if self.holds_probabilities(name) or self.nested(name)]
        return sorted(found, key=lambda name: not mentions_score(name))


def flag(option: str, value: str, key: str) -> str:
    """A remedy for both ways of giving settings."""
    return f"{option} {shlex.quote(value[:300])} ({key} in a config)"


def listed(names: Sequence[str], likely: Sequence[str]) -> str:
    """The columns for a message, the likely ones first, as a wide table's are cut short."""
    return show(list(dict.fromkeys([*likely, *names])))
