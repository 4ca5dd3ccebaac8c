"""Turn a Redis stream entry, as people write them, into a body."""

import re
from collections.abc import Mapping

import msgspec

from monitor.formats.message import GZIP_MAGIC

_TEXT_FIELDS = frozenset((b"segment", b"id", b"entity_id", b"version", b"label", b"judge_label"))
_OWN_FIELDS = (b"score", b"scores", b"labels", b"judge_labels", b"verdict")
_BODY_KEY = re.compile(rb'"(?:scores?|labels?|predictions|outputs|data|results|verdict)"\s*:')
_JSON_VALUE = re.compile(rb"\s*[\[{]|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?\Z")


def entry_body(fields: Mapping[bytes, bytes]) -> bytes:
    """One field may hold a whole body. Otherwise the fields are a body's keys.

    >>> entry_body({b"json": b'{"score": 0.7}'})
    b'{"score": 0.7}'
    >>> entry_body({b"score": b"0.7", b"segment": b"007"})
    b'{"score":0.7,"segment":"007"}'
    >>> entry_body({b"json": b'{"score": 0.7}', b"segment": b"eu"})
    b'{"segment":"eu","score": 0.7}'
    """
    for name, value in fields.items():
        if not _BODY_KEY.search(value) and not value.startswith(GZIP_MAGIC):
            continue
        if len(fields) == 1:
            return value
        if b"score" not in fields and b"scores" not in fields:
            if value.startswith(GZIP_MAGIC):
                return value
            beside = _members({other: fields[other] for other in fields if other != name})
            if value.startswith(b"{"):
                return b"{%b,%b" % (beside, value[1:])
            return b'{%b,"scores":%b}' % (beside, value)
    if len(fields) == 1 and name not in _OWN_FIELDS and b"{" in value:
        return value  # A body with keys of its own, which the model's `input` names.
    return b"{%b}" % _members(fields)


def _members(fields: Mapping[bytes, bytes]) -> bytes:
    return b",".join(
        b"%b:%b"
        % (_quote(name), value if name not in _TEXT_FIELDS and _is_json(value) else _quote(value))
        for name, value in fields.items()
    )


def _is_json(value: bytes) -> bool:
    if not _JSON_VALUE.match(value):
        return False
    try:
        msgspec.json.decode(value, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _quote(text: bytes) -> bytes:
    return msgspec.json.encode(text.decode(errors="replace"))
