"""Settings of the interpreter and the allocator that suit a long-running, threaded server."""

import ctypes
import gc
import sys

_LIBC = ctypes.CDLL(None)
_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_ARENA_MAX, _M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -8, -3, -1
LARGE_ARRAY_BYTES = 2**21


def before_threads() -> None:
    # Otherwise each thread keeps a heap of its own, as large as any window that it once merged.
    if _GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)
        # Left alone, this limit rises with each large array, and the heap fills with their holes.
        _LIBC.mallopt(_M_MMAP_THRESHOLD, LARGE_ARRAY_BYTES)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 8 * LARGE_ARRAY_BYTES)
    # A thread waits up to this long after each numpy call or commit, if another is busy.
    sys.setswitchinterval(0.001)


def after_imports() -> None:
    gc.collect()
    gc.freeze()  # so that no collection has to look through the libraries


def return_free_memory() -> None:
    if _GLIBC:
        _LIBC.malloc_trim(0)
