"""Settings of the sources that the daemon reads from.

Each has a `target`, which names it to people, and an `identity`, under which its position is
stored. Neither holds a secret, or changes with one.
"""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from monitor.config.values import Section

Text = Annotated[str, msgspec.Meta(min_length=1)]
REFERENCE = re.compile(r"\$\{(env|file):([^}]+)\}")

# Counting each row once rests on these, so `settings` cannot change them.
FIXED_KAFKA_SETTINGS = {
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
}


class _Source(Section, frozen=True):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def target(self) -> str:
        raise NotImplementedError

    @property
    def identity(self) -> str:
        return f"{self.kind}:{self.target}"

    def succeeds(self, identity: str) -> bool:
        """Whether that may be this stream or topic, at another address."""
        name = self.target.rpartition("/")[2]
        return identity.startswith(f"{self.kind}:") and identity.endswith(f"/{name}")

    def __repr__(self) -> str:
        return f"<{self.identity}>"


class FileConfig(_Source, frozen=True, tag="file"):
    path: Path

    @property
    def target(self) -> str:
        return str(self.path)

    def succeeds(self, identity: str) -> bool:
        return identity.startswith("file:")  # Files are known by their content, not by the glob.


class RedisUrl(NamedTuple):
    scheme: str
    login: str
    address: str
    options: str

    @classmethod
    def parse(cls, url: str) -> "RedisUrl":
        """Unlike urlsplit, this finds the end of a password that holds a bare @, / or ?."""
        scheme, _, rest = url.partition("://")
        letter = r"(?:[\w.-]|\$\{[^}]+\})"
        address = rf"(?:\[[\w:.%]+\]|{letter}+)(?::\d+|:\$\{{[^}}]+\}})?(?:/{letter}*)?|/[^?@]+"
        found = re.fullmatch(rf"(?:(.*?)@)??({address})(?:\?(\w+=.*))?", rest, re.DOTALL)
        if scheme not in ("redis", "rediss", "unix") or not found:
            raise ValueError("url is not a Redis URL. Write one like redis://127.0.0.1:6379")
        return cls(scheme, *found.groups(""))


class RedisConfig(_Source, frozen=True, tag="redis"):
    url: Text
    stream: Text
    group: Text = "prevalence"

    def __post_init__(self) -> None:
        check_references("url", self.url)
        if not REFERENCE.fullmatch(self.url):
            RedisUrl.parse(self.url)

    @property
    def target(self) -> str:
        address = self.url if REFERENCE.fullmatch(self.url) else RedisUrl.parse(self.url).address
        return f"{address.rstrip('/')}/{self.stream}"


class KafkaConfig(_Source, frozen=True, tag="kafka"):
    brokers: Text | Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]
    topic: Text
    group: Text = "prevalence"
    by_key: bool = False
    settings: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        check_references("brokers", self.servers)
        if "@" in self.servers:
            raise ValueError("brokers takes HOST:PORT only. Put the login under settings")
        if not re.fullmatch(r"[\w.-]{1,249}", self.topic, re.ASCII):
            raise ValueError(f"{self.topic!r} cannot be a Kafka topic. Name one topic")
        for key, value in self.settings.items():
            check_references(f"settings.{key}", value)
            if key in (*FIXED_KAFKA_SETTINGS, "bootstrap.servers", "group.id"):
                raise ValueError(f"settings.{key} is set by the daemon. Remove it")

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def servers(self) -> str:
        names = self.brokers.split(",") if isinstance(self.brokers, str) else self.brokers
        return ",".join(sorted(name.strip() for name in names))

    @property
    def target(self) -> str:
        return f"{self.servers}/{self.topic}"


SourceConfig = FileConfig | RedisConfig | KafkaConfig


def check_references(key: str, text: str) -> None:
    if "${" in REFERENCE.sub("", text):
        raise ValueError(f"{key} has an unknown ${{...}}. Write ${{env:NAME}} or ${{file:/path}}")
    for kind, name in REFERENCE.findall(text):
        if kind == "file" and not Path(name).is_absolute():
            raise ValueError(f"{key} reads a secret from {name!r}. Write its absolute path")
