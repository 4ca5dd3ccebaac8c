"""An intake that keeps what it is given, for tests of a source alone."""

import json
from pathlib import Path

from monitor.config.load import build_config
from monitor.tracking.change import Seen
from tests.support import eventually


def source_config(settings):
    model = {"reference": "unused.csv", "sources": [settings]}
    return build_config({"models": {"m": model}}, Path("/"), "config").models["m"].sources[0]


def bodies(numbers):
    return [{"score": 0.5, "id": number} for number in numbers]


class Stoppable:
    """One runner's hold on a fake intake, which the next runner gets too."""

    def __init__(self, intake):
        self._intake, self._stopped = intake, False

    def __getattr__(self, name):
        return getattr(self._intake, name)

    def take(self, messages, position, seen=Seen.NEVER):
        return not self._stopped and self._intake.take(messages, position, seen)

    def stop(self):
        self._stopped = True


class FakeIntake:
    can_move = True

    def __init__(self):
        self.summed, self.firing, self.paused = [], None, False  # Its ledger is the bodies.
        self.messages, self.stored = [], None
        self.counted = self.rebuilds = 0
        self.healthy, self.start = True, 0.0

    def position(self):
        return self.stored and json.loads(self.stored)

    def take(self, messages, position, seen=Seen.NEVER):
        self.changed = json.loads(json.dumps(position, allow_nan=False))
        merged = (self.position() or {}) | self.changed
        self.stored = json.dumps({key: value for key, value in merged.items() if value is not None})
        self.counted += 0 if seen else len(messages)
        self.summed = self.summed + (
            [] if seen == Seen.SUMMED else [each.body.decode("latin-1") for each in messages]
        )
        self.messages = [*self.messages, *messages]
        return self.healthy

    def window_start(self):
        return self.start

    def forget(self):
        self.messages, self.rebuilds = [], self.rebuilds + 1

    def hold_alerts(self):
        self.pause(True)

    def pause(self, refilling):
        self.paused = refilling

    def alerts(self):
        return self.firing

    def dump_state(self):
        return json.dumps([self.summed, self.firing]).encode()

    def adopt(self, dumped):
        self.summed, self.firing = json.loads(dumped) if dumped else ([], None)
        return True

    @property
    def ids(self):
        return sorted(json.loads(message.body)["id"] for message in self.messages)

    def wait_for(self, numbers):
        """Fails if any message is missing, or came twice."""
        eventually(lambda: set(self.ids) >= set(numbers))
        assert self.ids == sorted(numbers)
