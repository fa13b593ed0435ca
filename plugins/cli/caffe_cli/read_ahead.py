"""Reads files in other threads while the net runs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from caffe_core import CaffeError, Place

T = TypeVar("T")

_FILES_AHEAD = 32


def read_ahead(paths: Iterable[Path], read: Callable[[Path], T]) -> Iterator[tuple[Path, T | CaffeError]]:
    """Each path with what `read` makes of it, or with its refusal, in order."""

    def attempt(path: Path) -> tuple[Path, T | CaffeError]:
        try:
            return path, read(path)
        except CaffeError as error:
            return path, error.at(Place(str(path)))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _FILES_AHEAD)) as pool:
        pending: deque[Future[tuple[Path, T | CaffeError]]] = deque()
        for path in paths:
            pending.append(pool.submit(attempt, path))
            if len(pending) > _FILES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
