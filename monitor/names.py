"""One spelling for a name that people and tools write in several."""

import re
import unicodedata
from functools import lru_cache

_FORMULA_STARTS = ("=", "+", "-", "@")
_WHOLE_NUMBER = re.compile(r"-?\d{1,9}[.,]0+|-?\d\.\d+e\+0\d")  # as 1.00 or 1.000e+00
_NUMBER = re.compile(r"[+-][.,]?\d[\d.,]*(?:[eE][+-]?\d+)?")
# What a spreadsheet may take for a number, a date, a time or a truth value, in Europe's languages.
_MONTH = "jan|ene|gen|f[eé]v|feb|m[aä]r|mrz|mrt|a[pbv]r|ma[yijg]|mei|ju[nli]|giu|lug|aug|ago|ao[uû]"
_MONTH += "|se[pt]|o[cktu]t|nov|d[eéi][cz]"
_VALUE = re.compile(
    rf"(?=.*\d)(?:[\W\d]|(?:(?:{_MONTH})[^\W\d]{{0,6}}|[ap]m?|[etz])(?![^\W\d]))++"
    r"|true|false|wahr|falsch|vrai|faux|verdadero|falso|vero|waar|onwaar|#.*",
    re.IGNORECASE,
)
_SMALL_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")  # It comes back as it was.


def plain_name(name: str) -> str:
    """Without padding, and in Unicode's composed form."""
    return unicodedata.normalize("NFC", name.strip())


def loose(name: str) -> str:
    """A name without what spreadsheets and data frames change about it."""
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    if _WHOLE_NUMBER.fullmatch(name) and (number := float(name.replace(",", "."))).is_integer():
        return str(int(number))
    return name.removesuffix(".0")


@lru_cache(4096)
def squeezed(name: str) -> str:
    """Without what divides its words, which a guard and its client may each write their own way.

    >>> {squeezed(name) for name in ("self-harm", "self_harm", "SelfHarm")}
    {'selfharm'}
    """
    return re.sub(r"[\s_./-]", "", loose(name))


def yes_or_no(name: str) -> tuple[str, str]:
    """One class of a multi-label model, as the two classes of a model of its own."""
    return f"not {name}", name


def as_cell(text: str) -> str:
    """Text for a CSV file, marked where a spreadsheet would run it as a formula.

    >>> [as_cell(text) for text in ("=1+1", "-1.5", "-a7")], from_cell("'-a7")
    (["'=1+1", '-1.5', "'-a7"], '-a7')
    """
    text = text.strip()
    runs = text.startswith((*_FORMULA_STARTS, "'")) and not _NUMBER.fullmatch(text)
    return as_text_cell(text) if runs else text


def as_text_cell(text: str) -> str:
    """As `as_cell`, and marked too where a spreadsheet would save it in another spelling.

    >>> [as_text_cell(text) for text in ("007", "1e5", "Mar-17", "order-17", "17")]
    ["'007", "'1e5", "'Mar-17", 'order-17', '17']
    """
    return f"'{text}" if _needs_mark(text) else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _needs_mark(cell[1:]) else cell


def _needs_mark(text: str) -> bool:
    bare = text.lstrip("'")
    risky = bare.startswith(_FORMULA_STARTS) or _VALUE.fullmatch(bare)
    return bool(risky) and not _SMALL_INTEGER.fullmatch(text)
