"""Fill in ${env:NAME} and ${file:/path}, and keep secrets out of what people read."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from monitor.config.sources import REFERENCE
from monitor.errors import ConfigError


class Secrets:
    def __init__(self) -> None:
        self._known: set[str] = set()

    def resolve(self, text: str, escape: Callable[[str], str] = str) -> str:
        """Read anew at each call, so that a reconnection picks up a rotated secret."""
        return REFERENCE.sub(lambda found: escape(self._look_up(found[1], found[2])), text)

    def hide(self, *secrets: str) -> None:
        self._known.update(filter(None, secrets))

    def scrub(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            # Blanking a very short secret inside other words would spell it out.
            pattern = re.escape(secret) if len(secret) > 3 else rf"\b{re.escape(secret)}\b"
            text = re.sub(pattern, "***", text)
        return text

    def _look_up(self, kind: str, name: str) -> str:
        try:
            value = os.environ[name] if kind == "env" else Path(name).read_text("utf-8-sig")
        except KeyError:
            raise ConfigError(f"the environment variable {name} is not set. Set it") from None
        except UnicodeError:
            raise ConfigError(f"the secret in {name} is not UTF-8 text. Save it so") from None
        value = value.rstrip("\r\n")
        self.hide(value)
        return value
