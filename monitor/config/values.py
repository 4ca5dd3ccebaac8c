"""The kinds of value that settings are made of."""

import re
from typing import Annotated, NamedTuple

import msgspec

from monitor import limits

UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}
HOUR, DAY = UNITS["h"], UNITS["d"]

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=limits.NAME_LENGTH)]


class Share(float):
    """A fraction, in any spelling that Python reads, such as .02."""

    @classmethod
    def parse(cls, text: str) -> "Share":
        try:
            return cls(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a share. Write a fraction like 0.02") from None


Mix = dict[Name, Share]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A mapping in the config file. A key that it does not define is an error."""


class Duration(float):
    """Seconds, written as 200ms, 10s, 5m, 1h30m or 30d."""

    @classmethod
    def parse(cls, text: str) -> "Duration":
        part = r"(\d{1,9}(?:\.\d+)?) ?(ms|[smhdw])"
        if not re.fullmatch(f"(?:{part} ?)+", text):
            raise ValueError(f"{text!r} is not a duration. Write one like 200ms, 10s, 5m, 1h, 30d")
        seconds = sum(float(number) * UNITS[unit] for number, unit in re.findall(part, text))
        if seconds > 3650 * DAY:
            raise ValueError(f"{text!r} is over ten years. Write a shorter duration")
        return cls(seconds)


def spell_duration(seconds: float) -> str:
    """In the largest unit that fits, to about three digits."""
    unit = next((unit for unit in "dhms" if seconds >= UNITS[unit]), "ms")
    return f"{round(seconds / UNITS[unit], 1):g}{unit}"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*)):(\d{1,5})", text, re.ASCII)
        if not found or int(found[3]) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT. Write one like 127.0.0.1:19464")
        return cls(found[1] or found[2] or "0.0.0.0", int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_mix(key: str, mix: Mix | None) -> None:
    if mix is None:
        return
    for name, share in mix.items():
        if not 0 < share < 1:
            raise ValueError(
                f"{key} gives {name!r} the share {share:g}. Write a fraction above 0 and below 1"
            )
