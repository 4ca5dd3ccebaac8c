"""The client that model code calls."""

import time
import weakref
from functools import partial
from pathlib import Path
from typing import Any, Self

from monitor.client.connection import Connection
from monitor.client.payloads import (
    count_labels,
    count_rows,
    label_pairs,
    label_payload,
    score_payload,
)
from monitor.client.sendqueue import SendQueue
from monitor.config.daemon import DEFAULT_LISTEN


class Reporter:
    """Sends scores and late labels in the background. Threads and forks may share one.

    Every row and label is in one counter: `pending`, `sent`, `rejected` or `dropped`.
    Past `max_rows` pending, the oldest are dropped. No call waits for the network, except in a
    process that will end without exit handlers: a `multiprocessing.Pool` worker, or an RQ job.
    """

    def __init__(
        self,
        url: str = f"http://{DEFAULT_LISTEN}",
        model: str = "default",
        *,
        token: str | None = None,
        ca_file: str | Path | None = None,
        max_rows: int = 1_000_000,
    ) -> None:
        self._queue = SendQueue(Connection(url, model, token, ca_file), max_rows)
        # One that is pickled with each task must not leave a thread behind each time.
        weakref.finalize(self, setattr, self._queue, "idle_exit", 0.0)
        self._copy = partial(Reporter, url, model, token=token, ca_file=ca_file, max_rows=max_rows)

    def record(
        self,
        scores: Any = None,
        *,
        verdict: Any = None,
        confidence: Any = None,
        segment: Any = None,
        id: Any = None,
        timestamp: Any = None,
        version: Any = None,
        entity_id: Any = None,
        sample_weight: Any = None,
    ) -> None:
        """Queue the positive class's score, one row, rows, or a guard's answer. Never raises.

        A `verdict`, perhaps with its `confidence`, may stand in place of scores.
        Each keyword takes one value, or one per row. `timestamp` defaults to now.
        """
        try:
            fields = {"timestamp": time.time() if timestamp is None else timestamp}
            if verdict is not None:
                fields["verdict"] = verdict
            if confidence is not None:
                fields["confidence"] = confidence
            if segment is not None:
                fields["segment"] = segment
            if id is not None:
                fields["id"] = id
            if version is not None:
                fields["version"] = version
            if entity_id is not None:
                fields["entity_id"] = entity_id
            if sample_weight is not None:
                fields["sample_weight"] = sample_weight
            if (payload := score_payload(scores, fields)).rows:
                self._queue.put(payload)
                self._queue.wait_if_no_exit()
        except Exception as error:
            self._queue.discard(count_rows(scores, verdict), str(error))

    def label(self, id: Any, name: Any, *, judge: bool = False) -> None:
        """Queue the true class of the row with this `id`, or of several. Never raises.

        For a multi-label model, give the classes that hold, or map classes to true or false.
        None takes a label back. A `judge`'s label is one that may be wrong.
        """
        try:
            pairs = label_pairs(id, name)
        except Exception as error:
            self._queue.discard(count_labels(id), str(error))
            return
        for pair in pairs:
            try:
                self._queue.put(label_payload(*pair, "judge_labels" if judge else "labels"))
            except Exception as error:
                self._queue.discard(1, str(error))
        self._queue.wait_if_no_exit()

    def flush(self, timeout: float = 10.0) -> bool:
        """Wait until nothing queued before this call is pending. False if time runs out."""
        return self._queue.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Flush, and drop what is left or comes later. Runs by itself at exit.

        Without a `timeout`, it waits until the daemon has taken no rows for three seconds.
        """
        if timeout is None:
            self._queue.drain(time.monotonic(), if_away=True)
        self._queue.close(timeout or 0)

    @property
    def pending(self) -> int:
        return self._queue.pending

    @property
    def sent(self) -> int:
        """Taken by the daemon."""
        return self._queue.sent

    @property
    def rejected(self) -> int:
        """Refused by the daemon, whose reasons are logged."""
        return self._queue.rejected

    @property
    def dropped(self) -> int:
        """Never delivered."""
        return self._queue.dropped

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        """A pickled model, or a spawned worker, gets an empty reporter with the same settings."""
        return self._copy, ()
