"""Read a Redis stream for one model, through a consumer group."""

import math
import re
import socket
import time
import uuid
from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from monitor.config.secrets import Secrets
from monitor.config.sources import REFERENCE, RedisConfig, RedisUrl
from monitor.formats.message import Message
from monitor.live.intake import Intake
from monitor.sources.entries import entry_body
from monitor.sources.source import LATE_SECONDS, SAVE_EVERY
from monitor.sources.trimming import Tally, id_order

START = "0-0"
BATCH, BATCH_BYTES = 10_000, 4 * 2**20
TIMEOUT = 5.0
LAG_EVERY = 0.5
SIGN_OF_LIFE = 2.0  # seconds within which a running consumer asks for entries
GONE_SECONDS = 60.0  # a consumer that has been idle so long shares the entries no more
CLOCK_IDS = range(10**12, 10**13)  # milliseconds, from 2001 on; other ids were numbered by hand
_MOVED = re.compile(r"(?:MOVED |ASK )?\d+ (\S*):(\d+)")  # Newer clients take the word off.


class RedisSource:
    problem = handover_error = None

    def __init__(
        self, config: RedisConfig, model: str, intakes: Mapping[str, Intake], secrets: Secrets
    ) -> None:
        self._stream, self._group = config.stream, f"{config.group}:{model}"
        self._intake = intakes[model]
        self._other_models = {name.encode() for name in intakes if name != model}
        position = self._intake.position() or {}
        self._last: str = position.get("last", START)
        self._backlog: str = position.get("backlog", START)  # the last entry of unknown age
        self._looked: float = position.get("looked", -math.inf)
        self._tally = msgspec.convert(position, Tally)
        self._consumer = position.get("consumer", f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}")
        self._url = _resolve_url(config.url, secrets)
        self._redis = _client(self._url)
        self._joined, self._settled = False, False
        self._count, self._lag_time, self._share = 1, 0.0, 1.0
        self.lag: float | None = None

    def read(self) -> bool:
        try:
            return self._read()
        except redis.ResponseError as error:
            if not (moved := _MOVED.fullmatch(str(error))):
                raise
        # In a Redis Cluster a stream lives on one node, so the plain client need only go there.
        url = urlsplit(self._url)
        login, at, _ = url.netloc.rpartition("@")
        host = moved[1] or url.hostname or ""
        node = f"[{host}]:{moved[2]}" if ":" in host else f"{host}:{moved[2]}"
        self._redis.close()
        self._redis, self._joined = _client(url._replace(netloc=login + at + node).geturl()), False
        return False

    def _read(self) -> bool:
        if not self._joined:
            self._join()
        # Entries that were handed to us and never stored come before new ones.
        if not (entries := self._fetch(self._last)):
            if time.monotonic() - self._lag_time > LAG_EVERY:
                self._measure()
            entries = self._fetch(">")
        if entries:
            self._deliver(entries)
        if not self._settled or abs(time.time() - self._looked) > SAVE_EVERY:
            self._settle()
        return bool(entries)

    def close(self) -> None:
        self._redis.close()

    def _join(self) -> None:
        stream, group = self._stream, self._group
        # A Redis at maxmemory refuses XGROUP CREATE, even of a group that it has.
        if created := not (self._redis.exists(stream) and self._group_info()):
            try:
                self._redis.xgroup_create(stream, group, START, mkstream=True)
            except redis.OutOfMemoryError:
                raise ConnectionError("Redis is at maxmemory, and cannot make the group") from None
            except redis.ResponseError as error:
                if "BUSYGROUP" not in str(error):  # Another replica was quicker.
                    raise
        info = self._redis.xinfo_stream(stream)
        if created and id_order(info["last-generated-id"]) < id_order(self._last):
            self._last = self._backlog = START  # It was deleted, and its ids have begun again.
        if time.time() - self._looked > LATE_SECONDS:
            self._backlog = info["last-generated-id"].decode()
        if not self._replicas() and self._group_info()["last-delivered-id"] != self._last.encode():
            # Without that count Redis no longer knows the group's lag.
            passed = self._tally.passed
            read = passed and min(passed, info.get("entries-added", 0))
            self._redis.xgroup_setid(stream, group, self._last, entries_read=read or None)
        self._joined = True
        self._settle()

    def _replicas(self) -> list[bytes]:
        """The group's other consumers. A daemon with no state clears out those that are gone."""
        consumers = partial(self._redis.xinfo_consumers, self._stream, self._group)
        others = [each["name"] for each in consumers() if each["name"] != self._consumer.encode()]
        if others and self._intake.position() is None:
            time.sleep(SIGN_OF_LIFE)
            if all(each["idle"] >= 1000 * SIGN_OF_LIFE for each in consumers()):
                while others:
                    self._redis.xgroup_delconsumer(self._stream, self._group, others.pop())
        return others

    def _measure(self) -> None:
        stream, before = self._redis.xinfo_stream(self._stream), copy(self._tally)
        self.lag = self._tally.look(stream, self._group_info(), self._last)
        self._lag_time = time.monotonic()
        consumers, shared = self._redis.xinfo_consumers(self._stream, self._group), self._share
        self._share = 1 / max(sum(each["idle"] < 1000 * GONE_SECONDS for each in consumers), 1)
        self._settled &= (self._tally, self._share) == (before, shared)

    def _fetch(self, after: str) -> list[Any]:
        wanted = {self._stream: after}
        reply = self._redis.xreadgroup(self._group, self._consumer, wanted, self._count)
        return reply[0][1] if reply else []

    def _deliver(self, entries: list[Any]) -> None:
        ids = [entry_id for entry_id, _ in entries]
        if id_order(ids[0]) <= (last := id_order(self._last)):  # Redis went back to a snapshot.
            entries = [entry for entry in entries if id_order(entry[0]) > last]
        messages, size, trimmed = [], 1, 0
        for entry_id, flat in entries:
            if not flat:  # It was handed to us, and trimmed while we were away.
                trimmed += 1
                continue
            pairs = iter(flat)
            fields = {name: next(pairs) for name in pairs} if len(flat) > 2 else {flat[0]: flat[1]}
            if fields.get(b"model") not in self._other_models:
                body = entry_body(fields)
                size += len(body)
                messages.append(Message(body, self._time_of(entry_id)))
        self._tally.note_read(len(entries))
        self._tally.lost += trimmed
        if entries:
            self._last = ids[-1].decode()
        if self._take(messages):
            self._redis.xack(self._stream, self._group, *ids)
        else:
            self._settled = False
        self._count = max(1, min(BATCH, 4 * self._count, BATCH_BYTES * len(ids) // size))

    def _time_of(self, entry_id: bytes) -> float:
        if (milliseconds := int(entry_id.partition(b"-")[0])) in CLOCK_IDS:
            return milliseconds / 1000
        return -math.inf if id_order(entry_id) <= id_order(self._backlog) else math.nan

    def _settle(self) -> None:
        """Acknowledge what a crash or a failing store left pending, once that is on disk."""
        if not self._take([]):
            return
        while pending := self._redis.xpending_range(
            self._stream, self._group, "-", self._last, BATCH, self._consumer
        ):
            self._redis.xack(self._stream, self._group, *(each["message_id"] for each in pending))
        self._settled = True

    def _take(self, messages: list[Message]) -> bool:
        self._looked = time.time()
        position = {"consumer": self._consumer, "last": self._last, "backlog": self._backlog}
        position |= {
            "looked": self._looked,
            "share": self._share,
            **msgspec.structs.asdict(self._tally),
        }
        return self._intake.take(messages, position)

    def _group_info(self) -> dict[str, Any]:
        groups = self._redis.xinfo_groups(self._stream)
        return next((group for group in groups if group["name"] == self._group.encode()), {})


def _client(url: str) -> Any:
    client = redis.Redis.from_url(
        url,
        protocol=2,
        socket_timeout=TIMEOUT,
        socket_connect_timeout=TIMEOUT,
        # A silent retry, such as the cluster client's, would hide entries whose reply was lost.
        retry=Retry(NoBackoff(), 0),
    )
    client.set_response_callback("XREADGROUP", lambda reply, **_: reply)
    return client


def _resolve_url(written: str, secrets: Secrets) -> str:
    url = RedisUrl.parse(secrets.resolve(written) if REFERENCE.fullmatch(written) else written)
    escape = partial(quote, safe="")
    login = quote(secrets.resolve(url.login, escape), safe="%:")
    options = secrets.resolve(url.options, escape)
    password = login.split(":", 1)[-1]
    secrets.hide(password, unquote(password))
    secrets.hide(*(value for key, value in parse_qsl(options) if re.search("password", key)))
    return f"{url.scheme}://{login and login + '@'}{secrets.resolve(url.address)}?{options}"
