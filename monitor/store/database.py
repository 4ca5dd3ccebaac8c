"""The SQLite file: its tables, its lock, and what to do when it is damaged."""

import fcntl
import logging
import sqlite3
import time
from pathlib import Path
from typing import BinaryIO

from monitor.errors import ConfigError
from monitor.store.codec import DamagedError
from monitor.store.migration import migrate

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
FILE_NAME = "state.sqlite"
CHECKPOINT_BYTES = 16_000_000  # of the write-ahead log
TABLES = (
    """CREATE TABLE models (
        model TEXT PRIMARY KEY,
        snapshot TEXT NOT NULL,  -- the complete one
        number INTEGER NOT NULL,  -- of the last change that it includes
        state BLOB NOT NULL,
        unused REAL NOT NULL  -- seconds for which a daemon has run without this model
    )""",
    "CREATE TABLE snapshots (model TEXT NOT NULL, snapshot TEXT NOT NULL, change BLOB NOT NULL)",
    "CREATE TABLE changes (model TEXT NOT NULL, number INTEGER NOT NULL, change BLOB NOT NULL)",
    """CREATE TABLE records (
        model TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (model, name)
    )""",
    "CREATE INDEX snapshots_of_model ON snapshots (model, snapshot)",
    "CREATE INDEX changes_of_model ON changes (model, number)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def lock_folder(folder: Path) -> BinaryIO:
    """Held until closed, or until the process dies."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("ab")
    except OSError as error:
        raise ConfigError(
            f"state_dir {folder}: {error.strerror}. Name a folder that can be written."
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise ConfigError(
            f"state_dir {folder} is in use by another daemon. Stop it, or name another folder."
        ) from None
    return lock


def connect(
    folder: Path, kind: type[sqlite3.Connection] = sqlite3.Connection
) -> sqlite3.Connection:
    path = folder / FILE_NAME
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    connection = kind(path, timeout=2, isolation_level=None, check_same_thread=False)
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise ConfigError(
                f"{path} has format {version}, from a newer release. Upgrade, or name another "
                "state_dir."
            )
        if version == 0:
            if connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
                raise DamagedError("it holds another program's tables")
            # A commit writes a whole page for each of its models. Pages of 16 KB would store
            # large batches a little sooner, and write three times as much for small ones.
            connection.executescript("PRAGMA page_size = 4096; PRAGMA journal_mode = WAL;")
            connection.executescript(";".join(["BEGIN", *TABLES, "COMMIT"]))
        elif version < FORMAT_VERSION:
            log.info("bringing %s from format %d to format %d", path, version, FORMAT_VERSION)
            migrate(connection, version, TABLES)
        # Syncing only at checkpoints survives the process's death, and keeps the file whole
        # through the machine's.
        (page,) = connection.execute("PRAGMA page_size").fetchone()
        connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF; PRAGMA busy_timeout = 100;"
            f"PRAGMA wal_autocheckpoint = {CHECKPOINT_BYTES // page};"
            "PRAGMA journal_size_limit = 20000000;"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def is_damage(error: Exception) -> bool:
    """As opposed to a full disk or a lock, which leave the file as good as it was."""
    damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return isinstance(error, DamagedError) or _code(error) in damage


def is_lock(error: Exception) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def set_aside(folder: Path, error: Exception) -> None:
    aside = folder / f"damaged-{time.time_ns()}.sqlite"
    for suffix in ("", "-wal", "-shm"):
        if (path := folder / f"{FILE_NAME}{suffix}").exists():
            path.rename(f"{aside}{suffix}")
    if aside.exists():
        log.error("the state file is damaged (%s). It is set aside as %s", error, aside)


def count_set_aside(folder: Path) -> int:
    return len(list(folder.glob("damaged-*.sqlite")))
