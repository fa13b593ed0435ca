"""Who is watching which net in this thread."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from torch import Tensor

from caffe_core.net.plan import Step
from caffe_core.net.program import Watcher


class _Watch(NamedTuple):
    subject: object
    watcher: Watcher
    by_layer: bool


_watches: ContextVar[tuple[_Watch, ...]] = ContextVar("watches", default=())


@contextmanager
def watching(subject: object, watcher: Watcher, by_layer: bool) -> Iterator[None]:
    token = _watches.set((*_watches.get(), _Watch(subject, watcher, by_layer)))
    try:
        yield
    finally:
        _watches.reset(token)


def current_watcher(subject: object) -> tuple[Watcher | None, bool]:
    """All of the subject's watchers as one, and whether any wants a step for each layer."""
    watches = [watch for watch in _watches.get() if watch.subject is subject]
    return (partial(_in_turn, watches), any(watch.by_layer for watch in watches)) if watches else (None, False)


def _in_turn(watches: Sequence[_Watch], step: Step, tops: Sequence[Tensor]) -> Sequence[Tensor]:
    for watch in watches:
        replaced = watch.watcher(step, tops)
        if watch.by_layer and replaced is not None:
            tops = replaced
    return tops
