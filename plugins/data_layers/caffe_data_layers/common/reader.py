"""The base of the layers that read records in an endless loop, a few batches ahead of the net."""

from __future__ import annotations

import copy
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, distributed

from caffe_core import FileError, Layer, Params, Shape, find_path, quote

P = TypeVar("P", bound=Params)
Record = Any
Floats = NDArray[np.float32]

Draws = NDArray[np.float64]
"""For each record, three uniform numbers in [0, 1) that decide its crop and whether it is mirrored."""

_ORDER, _DRAWS = range(2)


class SynchronizeFields(Params):
    """MyCaffe's. The layers that set either field shuffle, crop and mirror alike, and so stay on the same row."""

    synchronize_with: str = Field("", description="The name of a layer that says synchronize_target.")
    synchronize_target: bool = Field(False, description="Another layer says synchronize_with this one.")

    @property
    def stream(self) -> str | None:
        return "" if self.synchronize_with or self.synchronize_target else None


class Position(NamedTuple):
    epoch: int
    row: int


class Batch(NamedTuple):
    tops: list[Tensor]
    labels: list[int]
    end: Position


class Reader(Layer[P]):
    """A source of batches. A subclass calls `open` in `setup`, and defines `records`, `load` and `shapes`.

    Whatever is random follows from a seed and the position in the source. So reading ahead moves no generator,
    a few integers are enough to resume, and N processes see between them what one would with N times the batch.
    """

    bottoms = 0
    stateful = True

    source: Path
    label_counts: Counter[int]
    """How often this process has served each label."""

    def open(self, source: str, batch_size: int, *, prefetch: int = 4, stream: str | None = None) -> None:
        """Layers with the same `stream` make the same random choices. By default each has its own."""
        self.source, self.batch_size = find_path(source, self.context.place), batch_size
        if not self.source.exists():
            raise FileError(f"source {quote(source)} does not exist, in the working directory or beside this file")
        name = str(self.context.place.layer) if stream is None else stream
        self.seed = zlib.crc32(f"{torch.initial_seed()} {name}".encode())
        self.position, self.label_counts = Position(0, 0), Counter()
        shared = self.context.training and distributed.is_available() and distributed.is_initialized()
        self.rank, self.ranks = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
        self._prefetch = prefetch
        self._ahead: _Ahead | None = None

    def records(self, epoch: int, first_row: int) -> Iterator[Record]:
        """The rest of one pass over the source, which must not be empty. Work that can wait belongs in `load`."""
        raise NotImplementedError

    def load(self, records: Sequence[Record], draws: Draws) -> Sequence[Floats]:
        """An array for each top. It runs in another thread."""
        raise NotImplementedError

    def shapes(self, first: Record) -> Sequence[Shape]:
        """The shape of one item of each top."""
        return [array.shape[1:] for array in self.load([first], np.zeros((1, 3)))]

    def order(self, length: int, *when: int) -> NDArray[np.int64]:
        """A shuffled `range(length)`, the same whenever it is asked for with the same numbers."""
        return np.random.default_rng([self.seed, _ORDER, *when]).permutation(length)

    @property
    def epochs(self) -> int:
        """How many passes over the source are finished."""
        return self.position.epoch

    @property
    def label_percents(self) -> dict[int, float]:
        total = self.label_counts.total()
        return {label: 100 * served / total for label, served in sorted(self.label_counts.items())}

    def reshape(self) -> list[Shape]:
        first = next(self.records(0, 0), None)
        if first is None:
            raise FileError(f"source {quote(str(self.source))} is empty")
        return [(self.batch_size, *shape) for shape in self.shapes(first)[: self.context.tops]]

    def forward(self) -> list[Tensor]:
        # The thread works on a copy, so it neither keeps this layer alive nor sees `set_state` half done.
        self._ahead = ahead = self._ahead or _Ahead(copy.copy(self)._batches(self.position), self._prefetch)
        try:
            batch = ahead.take()
        except BaseException:
            self._ahead = None  # the next pass tries the same records again
            raise
        self.position = batch.end
        self.label_counts.update(batch.labels)
        return [top.to(self.context.device, non_blocking=True) for top in batch.tops]

    def get_state(self) -> dict[str, Tensor | int | float]:
        columns = (self.label_counts.keys(), self.label_counts.values())
        counts = torch.from_numpy(np.stack([np.fromiter(column, np.int64) for column in columns], 1))
        return {"seed": self.seed, **self.position._asdict(), "label_counts": counts}

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        self.seed, self.position = int(state["seed"]), Position(int(state["epoch"]), int(state["row"]))
        self.label_counts = Counter(dict(torch.as_tensor(state["label_counts"]).tolist()))
        self._ahead = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ahead": None}

    def _batches(self, start: Position) -> Iterator[Batch]:
        rows, for_all_ranks = pairwise(self._rows(start)), self.batch_size * self.ranks
        mine = slice(self.rank, None, self.ranks)
        while True:
            taken = list(islice(rows, for_all_ranks))
            draws = np.random.default_rng([self.seed, _DRAWS, *start]).random((for_all_ranks, 3))
            arrays = self.load([record for (_, _, record), _ in taken[mine]], draws[mine])
            start = Position(*taken[-1][1][:2])
            yield Batch(list(map(self._staged, arrays[: self.context.tops])), _class_labels(arrays), start)

    def _rows(self, start: Position) -> Iterator[tuple[int, int, Record]]:
        for epoch in count(start.epoch):
            first_row, row = start.row if epoch == start.epoch else 0, None
            for row, record in enumerate(self.records(epoch, first_row), first_row):
                yield epoch, row, record
            if row is None and not first_row:
                raise FileError(f"source {quote(str(self.source))} has been emptied")

    def _staged(self, array: Floats) -> Tensor:
        """From pinned memory, the copy to a GPU holds nobody up."""
        if self.context.device.type != "cuda":
            return torch.from_numpy(array)
        with torch.cuda.device(self.context.device):
            return torch.from_numpy(array).pin_memory()


def _class_labels(tops: Sequence[Floats]) -> list[int]:
    """The second top, if it holds one whole number for each item."""
    labels = tops[1].ravel().tolist() if tops[1:] and tops[1].size == len(tops[1]) else []
    return list(map(int, labels)) if all(label.is_integer() and abs(label) < 2**31 for label in labels) else []


class _Ahead:
    """Takes batches from an iterator in a thread of its own, which ends when this object goes."""

    def __init__(self, batches: Iterator[Batch], depth: int) -> None:
        self._batches, self._thread = batches, ThreadPoolExecutor(1, "caffe-prefetch")
        self._pending = deque(self._thread.submit(next, batches) for _ in range(depth))

    def take(self) -> Batch:
        self._pending.append(self._thread.submit(next, self._batches))
        return self._pending.popleft().result()
