"""Notices that files have changed, also behind a swapped symlink, as in a mounted ConfigMap."""

import fcntl
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

Stamps = dict[Path, tuple[int, int, int] | None]

STALLED_WRITER_SECONDS = 600  # after which a file that is still open for writing is taken as it is


class Watch:
    def __init__(self, paths: Iterable[Path | None]) -> None:
        self._loaded: Stamps = {}
        self._last_look: Stamps = {}
        self._unchanged_since = time.monotonic()
        self.extend(paths)

    def extend(self, paths: Iterable[Path | None]) -> None:
        """Call it before reading the files, so that a change during the read is seen."""
        self._loaded = _stamps(filter(None, paths)) | self._loaded

    def restart(self) -> None:
        self._loaded = _stamps(self._loaded)

    @property
    def moving(self) -> bool:
        """Whether the last look found anything else than what was loaded."""
        return self._last_look != self._loaded

    def changed(self) -> bool:
        """True once a change has held for two looks, and its writer has closed the file."""
        before, self._last_look = self._last_look, _stamps(self._loaded)
        if before != self._last_look:
            self._unchanged_since = time.monotonic()
            return False
        differing = [path for path, stamp in before.items() if stamp != self._loaded[path]]
        stalled = time.monotonic() - self._unchanged_since > STALLED_WRITER_SECONDS
        return bool(differing) and (stalled or not any(map(_is_being_written, differing)))


def _stamps(paths: Iterable[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        try:
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError:
            stamps[path] = None
    return stamps


def _is_being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Elsewhere we cannot tell."""
    if sys.platform != "linux":
        return False
    try:
        with path.open("rb") as file:
            # A writer that comes during the lease sends a signal, by default a fatal one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
