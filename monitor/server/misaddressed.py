"""Posts to a model that is not configured. Many senders never read their answers."""

import logging
import time
from collections import Counter
from datetime import UTC, datetime

from monitor import limits

log = logging.getLogger(__name__)

NAMES = 20  # each is a series. Further names are counted together
OTHERS = "(other names)"
LOG_SECONDS = 60


class Misaddressed:
    def __init__(self) -> None:
        self.posts: Counter[str] = Counter()
        self.latest: dict[str, datetime] = {}
        self._next_log = 0.0

    def note(self, name: str) -> None:
        name = name[: limits.NAME_LENGTH].encode(errors="replace").decode()
        counted = name if name in self.posts or len(self.posts) < NAMES else OTHERS
        self.posts[counted] += 1
        self.latest[counted] = datetime.now(UTC)
        if time.monotonic() > self._next_log:
            self._next_log = time.monotonic() + LOG_SECONDS
            log.warning(
                "a post to the model %r was dropped, as the config has no such model (%d so far)",
                name,
                self.posts.total(),
            )
