"""Notices that files have changed, also behind a swapped symlink, as in a mounted ConfigMap."""

from collections.abc import Iterable
from pathlib import Path

Stamps = dict[Path, tuple[int, int, int] | None]


class Watch:
    def __init__(self, paths: Iterable[Path | None]) -> None:
        self._loaded: Stamps = {}
        self._last_look: Stamps = {}
        self.extend(paths)

    def extend(self, paths: Iterable[Path | None]) -> None:
        """Call it before reading the files, so that a change during the read is seen."""
        self._loaded = _stamps(filter(None, paths)) | self._loaded

    def restart(self) -> None:
        self._loaded = _stamps(self._loaded)

    def changed(self) -> bool:
        """True once a change has held for two looks, as a file may still be being written."""
        before, self._last_look = self._last_look, _stamps(self._loaded)
        return before == self._last_look != self._loaded


def _stamps(paths: Iterable[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        try:
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError:
            stamps[path] = None
    return stamps
