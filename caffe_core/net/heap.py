"""Has the C library reuse memory, since a fresh page costs more than the arithmetic on it."""

from functools import cache

import torch


@cache
def keep_freed_memory() -> None:
    """glibc keeps up to twice the largest block that it has seen freed, and hands the rest back to the system.

    A small net would fault all its pages in again at every pass, which doubles its time. This block is never touched.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
