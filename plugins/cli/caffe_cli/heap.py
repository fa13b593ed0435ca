"""A setting of the C library that a command may change, though a library should not."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def never_shrink_the_heap() -> None:
    """glibc may hand a pass's freed blobs back to the kernel. Faulting them in again can take a fifth of the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
