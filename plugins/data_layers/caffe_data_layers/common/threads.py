"""Threads for decoding, during which Python lets others run."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Each thread takes a run of the items, since handing over one costs as much as decoding a small image."""
    threads = min(_cores(), len(items), _MOST_THREADS)
    if threads <= 1:
        return list(map(work, items))
    runs = [items[len(items) * thread // threads : len(items) * (thread + 1) // threads] for thread in range(threads)]
    return [each for done in _pool(os.getpid()).map(lambda run: list(map(work, run)), runs) for each in done]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS, "caffe-decode")
