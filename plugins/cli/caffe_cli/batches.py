"""Runs a net over files, in batches where the net treats the items of a batch apart."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from caffe_cli.arrays import is_array, read_array
from caffe_cli.preprocessing import Box, Picture, Preprocessing
from caffe_cli.read_ahead import read_ahead
from caffe_core import Array, CaffeError, Net, Place, Shape, shapes_for

SAMPLES = 32


@dataclass(frozen=True)
class Item:
    """An image, or one row of an array."""

    path: Path
    name: str
    tensor: Tensor
    """With a batch axis, of size 1 unless the net cannot take the array row by row."""
    view: Box | None = None


@dataclass(frozen=True)
class Result:
    path: Path
    name: str
    blobs: Mapping[str, Tensor]
    """On the CPU, with the item's batch axis."""
    view: Box | None
    """The part of an image that the net saw."""


class Batches:
    """Feeds files to a net's first input that is not among `fixed`, and reads `blobs`."""

    def __init__(
        self, net: Net, blobs: Sequence[str], batch_size: int, fixed: Mapping[str, Array] | None = None
    ) -> None:
        self.net, self._blobs, self._batch_size, self._fixed = net, blobs, batch_size, fixed or {}
        self.input = next(name for name in net.inputs if name not in self._fixed)
        self.declared = net.graph.shapes[net.graph.inputs[self.input]]
        self._separable: dict[Shape, bool] = {}

    def run(self, paths: Iterable[Path], preprocessing: Preprocessing | None) -> Iterator[Result | CaffeError]:
        """A result for each item, in order, and the refusal of each that has none."""
        batch: list[Item] = []
        for item in self._items(paths, preprocessing):
            if isinstance(item, CaffeError):
                yield item
                continue
            if batch and item.tensor.shape != batch[0].tensor.shape:
                yield from self._forward(batch)
                batch = []
            batch.append(item)
            if len(batch) == self._batch_size or not self._keeps_items_apart(tuple(item.tensor.shape[1:])):
                yield from self._forward(batch)
                batch = []
        yield from self._forward(batch)

    def calibrate(self, paths: Iterable[Path], preprocessing: Preprocessing | None) -> dict[str, float]:
        """Calibrates the net on the first items that can be read, and returns each output's error on them."""
        items = (item for item in self._items(paths, preprocessing) if isinstance(item, Item))
        return self.net.calibrate({self.input: item.tensor, **self._fixed} for item in islice(items, SAMPLES))

    def _items(self, paths: Iterable[Path], preprocessing: Preprocessing | None) -> Iterator[Item | CaffeError]:
        def read_file(path: Path) -> Picture | NDArray[Any]:
            return preprocessing.read(path) if preprocessing and not is_array(path) else read_array(path)

        for path, read in read_ahead(paths, read_file):
            if isinstance(read, CaffeError):
                yield read
            elif isinstance(read, Picture):
                yield Item(path, str(path), read.pixels[None], read.view)
            else:
                array = read[None] if read.ndim == len(self.declared) - 1 else read
                by_row = array.ndim and len(array) > 1 and self._keeps_items_apart(array.shape[1:])
                for index, rows in enumerate(array[:, None] if by_row else [array]):
                    name = f"{path}[{index}]" if by_row else str(path)
                    yield Item(path, name, torch.from_numpy(np.array(rows, np.float32)))

    def _keeps_items_apart(self, item: Shape) -> bool:
        """False if a Reshape fixes the batch's size, say, or a layer takes statistics over the batch."""
        if item not in self._separable:
            graph = self.net.graph
            apart = not self._fixed and all(
                node.repeatable and not (node.layer.data_dependent or node.layer.mixes_items) for node in graph.nodes
            )
            try:
                one, three = (shapes_for(graph, {self.input: (count, *item)}) for count in (1, 3))
                wanted = [graph.blobs[name][1] for name in self._blobs]
                apart = apart and all(one[top][:1] == (1,) and three[top] == (3, *one[top][1:]) for top in wanted)
            except CaffeError:
                apart = False
            self._separable[item] = apart
        return self._separable[item]

    def _forward(self, batch: Sequence[Item]) -> Iterator[Result | CaffeError]:
        if not batch:
            return
        fed = batch[0].tensor if len(batch) == 1 else torch.cat([item.tensor for item in batch])
        try:
            outputs = self.net.forward(**{self.input: fed}, **self._fixed)
        except CaffeError as error:
            if len(batch) == 1:
                yield type(error)(str(error), Place(batch[0].name))
            else:  # one by one, to find which is at fault
                for item in batch:
                    yield from self._forward([item])
            return
        blobs = {name: (outputs[name] if name in outputs else self.net.blobs[name].data).cpu() for name in self._blobs}
        for row, item in enumerate(batch):
            own = {name: blob[row : row + 1] if batch[1:] else blob for name, blob in blobs.items()}
            yield Result(item.path, item.name, own, item.view)
