"""The state folder: read when a model starts, and otherwise left to the writer."""

import sqlite3
import time
from collections.abc import Collection
from concurrent.futures import wait
from contextlib import closing
from pathlib import Path

from monitor.config.model import MONTH
from monitor.errors import ConfigError
from monitor.store import database
from monitor.store.journal import Journal, Stored, read_journal
from monitor.store.writer import Writer


class Store:
    def __init__(self, folder: Path, models: Collection[str]) -> None:
        self.folder = folder
        self._lock = database.lock_folder(folder)
        try:
            try:
                connection = self._read(models)
            except (sqlite3.Error, database.DamagedError) as error:
                if not database.is_damage(error):
                    raise
                database.set_aside(folder, error)
                connection = self._read(models)
        except (sqlite3.Error, OSError) as error:
            raise ConfigError(
                f"state_dir {folder}: {error}. Check its permissions and free space, and that "
                "no other program holds the file."
            ) from None
        self._writer = Writer(folder, connection)
        for model in self._abandoned:
            tables = ("models", "snapshots", "arrivals")
            self._writer.submit(*((f"DELETE FROM {t} WHERE model = ?", (model,)) for t in tables))

    def _read(self, models: Collection[str]) -> sqlite3.Connection:
        connection = database.connect(self.folder)
        try:
            self._stored = {model: read_journal(connection, model) for model in models}
            # A model that was left out of the config by mistake can still come back.
            old = connection.execute(
                "SELECT model FROM models WHERE saved < ?", (time.time() - MONTH,)
            )
            self._abandoned = [model for (model,) in old if model not in models]
        except BaseException:
            connection.close()
            raise
        return connection

    def open_journal(self, model: str) -> tuple[Journal, Stored | None]:
        """The model's journal, and what it holds."""
        stored = self._stored.pop(model) if model in self._stored else self._read_late(model)
        return Journal(self._writer, model, stored), stored

    def _read_late(self, model: str) -> Stored | None:
        """A model that a reload adds may have run before."""
        try:
            if not wait([self._writer.submit()], 5).done:
                raise TimeoutError("the disk is stalled")
            with closing(database.connect(self.folder)) as connection:
                return read_journal(connection, model)
        except (sqlite3.Error, OSError, database.DamagedError) as error:
            remedy = "Restart the daemon" if database.is_damage(error) else "Reload again later"
            raise ConfigError(
                f"the state of model {model!r} cannot be read: {error}. {remedy}."
            ) from None

    @property
    def healthy(self) -> bool:
        return self._writer.healthy

    @property
    def set_aside(self) -> int:
        return database.count_set_aside(self.folder)

    def close(self) -> None:
        self._writer.close()
        self._lock.close()
