"""Has freed memory given back, so that what is counted is what is resident, with short pauses."""

import ctypes
import gc
import platform

_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# Above the buffers that every read of a socket or pipe takes.
_OWN_MAPPING_BYTES = 288 << 10
# A full collection takes about 10 ms for what is kept of so many Bundles.
_RESIDENTS_PER_FREEZE = 250

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def configure() -> None:
    """Call it before any thread starts."""
    if _GLIBC:
        # Left alone, each thread's arena and the heap would all keep their own peak.
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)


def give_back() -> None:
    # Tracebacks and tasks leave cycles, which would keep their data until a full collection.
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


class Residents:
    """Hides what the process keeps for long from the garbage collector, which stops the loop.

    A hidden object is still freed with its last reference, unless it is part of a cycle. So that
    little is lost that way, nothing more is hidden until there are more residents than ever.
    """

    def __init__(self) -> None:
        self._hidden = 0

    def note(self, count: int) -> None:
        if count >= self._hidden + _RESIDENTS_PER_FREEZE:
            self._hidden = count
            gc.collect()
            gc.freeze()
