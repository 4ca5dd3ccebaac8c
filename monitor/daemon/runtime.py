"""Settings of the interpreter and the allocator that suit a long-running, threaded server."""

import ctypes
import gc
import sys

_LIBC = ctypes.CDLL(None)


def before_threads() -> None:
    # A thread waits up to this long after each numpy call or commit, if another is busy.
    sys.setswitchinterval(0.001)


def after_imports() -> None:
    gc.collect()
    gc.freeze()  # so that no collection has to look through the libraries


def return_free_memory() -> None:
    if hasattr(_LIBC, "malloc_trim"):  # only glibc has it
        _LIBC.malloc_trim(0)
