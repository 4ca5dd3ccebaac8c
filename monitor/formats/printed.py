"""A row of scores that was printed into one cell or string, by Python, NumPy, R or a database."""

import ast
import re
from contextlib import suppress
from typing import Any

from monitor import limits
from monitor.formats.documents import parse_plain

_LONGEST = limits.CLASSES * 100
_NUMPY_SCALAR = re.compile(r"\b(?:np|numpy)\.\w+\(([^()]*)\)")
_NO_COMMA = re.compile(r"(['}])\s+(?=['{])")  # as NumPy prints texts and mappings
_NUMBERS = re.compile(r"[\w.]*+[\[({\s]++([-+.\deE,;\s]++)[\])}]++(?:,? ?\w+=.*)?", re.DOTALL)


def is_printed(cell: Any) -> bool:
    return type(cell) is str and cell.endswith(("]", "}", ")"))


def read_printed(text: str) -> Any:
    """The list or mapping that the text shows. Else the text.

    >>> read_printed("[0.25 0.75]"), read_printed("{0: np.float32(0.25), 1: 0.75}")
    (['0.25', '0.75'], {0: 0.25, 1: 0.75})
    """
    if len(text) > _LONGEST or not is_printed(text):
        return text
    if (row := parse_plain(text.encode(errors="replace"))) is not None:
        return row
    plain = _NUMPY_SCALAR.sub(r"\1", text)
    if found := _NUMBERS.fullmatch(plain):
        return found[1].replace(",", " ").replace(";", " ").split()
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        row = ast.literal_eval(_NO_COMMA.sub(r"\1, ", plain))
        if type(row) in (list, tuple, dict):
            return row if type(row) is dict else list(row)
    return text
