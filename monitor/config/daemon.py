"""Settings of the whole process."""

from pathlib import Path
from typing import Annotated

import msgspec

from monitor.config.model import ModelConfig
from monitor.config.sources import check_references
from monitor.config.values import Address, Name, Section

DEFAULT_LISTEN = "127.0.0.1:19464"
DEFAULT_STATE_DIR = "prevalence-state"
TOKEN_VARIABLE = "PREVALENCE_MONITOR_TOKEN"
POST_TOKEN_VARIABLE = "PREVALENCE_MONITOR_POST_TOKEN"


class TlsConfig(Section, frozen=True):
    certificate: Path
    key: Path


class Config(Section, frozen=True):
    models: Annotated[dict[Name, ModelConfig], msgspec.Meta(min_length=1)]
    listen: str = DEFAULT_LISTEN
    state_dir: Path = Path(DEFAULT_STATE_DIR)
    keep_state: bool = True
    token_file: Path | None = None
    post_token_file: Path | None = None
    no_auth: bool = False
    tls: TlsConfig | None = None
    notify: tuple[str, ...] | str = ()

    def __repr__(self) -> str:
        return f"<config of {list(self.models)}>"  # The notify URLs are secret.

    def __post_init__(self) -> None:
        Address.parse(self.listen)
        for name in self.models:
            if "/" in name or name in (".", "..") or not name.isprintable():
                raise ValueError(f"the model name {name!r} cannot stand in a URL. Rename it")

        for number, url in enumerate(self.notify_urls, 1):
            check_references(f"notify, URL {number}", url)

    @property
    def notify_urls(self) -> tuple[str, ...]:
        return (self.notify,) if isinstance(self.notify, str) else self.notify

    @property
    def address(self) -> Address:
        return Address.parse(self.listen)
