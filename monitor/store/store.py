"""The state folder: read when a model starts, and otherwise left to the writer."""

import sqlite3
from collections.abc import Collection
from concurrent.futures import wait
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from monitor.config.model import MONTH
from monitor.errors import ConfigError
from monitor.store import database
from monitor.store.codec import DamagedError, pack, unpack
from monitor.store.journal import Contents, Journal, read_journal
from monitor.store.writer import Statement, Writer

DAEMON = ""  # stands for the model's name in the daemon's own records


class Saved(NamedTuple):
    """What the file holds of one model."""

    journal: Contents | None
    records: dict[str, bytes]  # by name, each whole and checked


def record(model: str, name: str, value: bytes) -> Statement:
    """Replaces a value that stands beside the journal, such as a model's events."""
    return "REPLACE INTO records VALUES (?, ?, ?)", (model, name, pack(value))


class Store:
    def __init__(
        self,
        folder: Path,
        models: Collection[str],
        kind: type[sqlite3.Connection] = sqlite3.Connection,
    ) -> None:
        self.folder, self._kind = folder, kind
        self._lock = database.lock_folder(folder)
        try:
            try:
                connection = self._read(models)
            except (sqlite3.Error, DamagedError) as error:
                if not database.is_damage(error):
                    raise
                database.set_aside(folder, error)
                connection = self._read(models)
        except (sqlite3.Error, OSError) as error:
            raise ConfigError(
                f"state_dir {folder}: {error}. Check its permissions and free space, and that "
                "no other program holds the file."
            ) from None
        self.writer = Writer(folder, connection)

    def _read(self, models: Collection[str]) -> sqlite3.Connection:
        connection = database.connect(self.folder, self._kind)
        try:
            self._saved = {model: _read_model(connection, model) for model in models}
            self.daemon_records = _read_records(connection, DAEMON)
        except BaseException:
            connection.close()
            raise
        return connection

    def open(self, model: str) -> tuple[Journal, Saved]:
        """The model's journal, and what the file holds of it."""
        saved = self._saved.pop(model) if model in self._saved else self._read_late(model)
        return Journal(self.writer, model, saved.journal), saved

    def _read_late(self, model: str) -> Saved:
        """A model that a reload adds may have run before."""
        try:
            if not wait([self.writer.submit()], 5).done:
                raise TimeoutError("the disk is stalled")
            with closing(database.connect(self.folder, self._kind)) as connection:
                return _read_model(connection, model)
        except (sqlite3.Error, OSError, DamagedError) as error:
            remedy = "Restart the daemon" if database.is_damage(error) else "Reload again later"
            raise ConfigError(
                f"the state of model {model!r} cannot be read: {error}. {remedy}."
            ) from None

    def age_unused(self, seconds: float) -> None:
        """Delete models that have not ticked for a month of running, whatever the clock says."""
        abandoned = "model IN (SELECT model FROM models WHERE unused > ?)"
        tables = ("snapshots", "changes", "records", "models")
        self.writer.submit(
            ("UPDATE models SET unused = unused + ?", (seconds,)),
            *((f"DELETE FROM {table} WHERE {abandoned}", (float(MONTH),)) for table in tables),
        )

    @property
    def healthy(self) -> bool:
        return self.writer.healthy

    @property
    def set_aside(self) -> int:
        return database.count_set_aside(self.folder)

    def close(self) -> None:
        self.writer.close()
        self._lock.close()


def _read_model(connection: sqlite3.Connection, model: str) -> Saved:
    return Saved(read_journal(connection, model), _read_records(connection, model))


def _read_records(connection: sqlite3.Connection, model: str) -> dict[str, bytes]:
    found = connection.execute("SELECT name, value FROM records WHERE model = ?", (model,))
    return {name: unpack(value, bytes) for name, value in found}
