"""Settings for the whole process. The command may make them, and a library should not."""

import gc
import os
import platform
import sys

# The options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_python() -> None:
    # We do no linear algebra, and starting its threads would cost more than a small profile does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow then reuses what NumPy has freed, where a pool of its own would take 20 MB more.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(1_000_000)  # imports and HLO make many objects and little garbage
    gc.enable()
    sys.setswitchinterval(0.0005)  # a thread back from the scanner needs the GIL only briefly


def reuse_freed_memory() -> None:
    """Have all threads reuse NumPy's freed arrays, which saves about a twentieth of the time.

    By default glibc gives a large array back to the kernel, which must zero the next one's pages.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        import ctypes

        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
