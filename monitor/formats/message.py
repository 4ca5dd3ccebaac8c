"""One body, as a source hands it over."""

import math
from collections.abc import Mapping

import msgspec


class Message(msgspec.Struct, gc=False):
    body: bytes
    time: float = math.nan  # for rows that name none: the broker's time, else NaN
    headers: Mapping[str, str] | None = None  # looked up by lower-case HTTP name, as `ce-id`
