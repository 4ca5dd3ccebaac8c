"""Settings of the sources that the daemon reads from."""

from pathlib import Path

from monitor.config.values import Section


class FileConfig(Section, frozen=True, tag="file"):
    path: Path


class RedisConfig(Section, frozen=True, tag="redis"):
    url: str
    stream: str


class KafkaConfig(Section, frozen=True, tag="kafka"):
    brokers: str
    topic: str
    group: str = "prevalence"


SourceConfig = FileConfig | RedisConfig | KafkaConfig
