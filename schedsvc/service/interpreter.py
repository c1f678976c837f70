"""Tune Python's runtime for a daemon with many threads and large caches."""

import ctypes
import gc
import sys
from contextlib import suppress

# At Python's default of 700, the garbage collector scans each batch many times, and then the whole fleet.
_OBJECTS_PER_COLLECTION = 20_000
# A request waits this long after each of its round trips while another thread computes. The default is 0.005.
_THREAD_SWITCH_SECONDS = 0.0005
_M_ARENA_MAX = -8


def tune() -> None:
    """Call this once the modules are imported, and before any thread starts."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.freeze()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    # glibc gives threads their own heaps, and each would keep the memory of the largest response it has read.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
