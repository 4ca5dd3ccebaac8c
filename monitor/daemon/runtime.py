"""Settings of the interpreter and the allocator that suit a long-running, threaded server."""

import ctypes
import gc
import sys

_LIBC = ctypes.CDLL(None)
_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_ARENA_MAX = -8


def before_threads() -> None:
    # Otherwise each thread keeps a heap of its own, and large bodies take a fifth more memory.
    if _GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)
    # A thread waits up to this long after each numpy call or commit, if another is busy.
    sys.setswitchinterval(0.001)


def after_imports() -> None:
    gc.collect()
    gc.freeze()  # so that no collection has to look through the libraries


def return_free_memory() -> None:
    if _GLIBC:
        _LIBC.malloc_trim(0)
