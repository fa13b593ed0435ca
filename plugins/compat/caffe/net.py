"""`caffe.Net`."""

from __future__ import annotations

import os
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

import caffe_core
from caffe import TEST, TRAIN, settings, weights
from caffe.blob import Blob, Blobs, Floats
from caffe.passes import Passes
from caffe.python_layer import Python
from caffe.splits import Listed, with_splits
from caffe.weights import require_file
from caffe_core import InputError, ParameterError, StrPath, UnknownNameError, did_you_mean, quote, quote_all

Names = Iterable[str] | None
Callback = Callable[[int], object]

_PHASES = {TRAIN: "train", TEST: "test"}


@dataclass
class BuiltInLayer:
    type: str
    blobs: Blobs


class Net:
    """`Net(prototxt, weights, phase)`, `Net(prototxt, weights)`, or `Net(prototxt, phase, level, stages, weights)`."""

    def __init__(self, network_file: StrPath, *arguments: Any, **named: Any) -> None:
        if arguments and isinstance(arguments[0], str | os.PathLike):
            named["weights"], arguments = arguments[0], arguments[1:]
        self._build(network_file, *arguments, **named)

    def _build(
        self, prototxt: StrPath, phase: int = TEST, level: int = 0, stages: Names = None, weights: StrPath | None = None
    ) -> None:
        if phase not in _PHASES:
            raise ParameterError(f"the phase is caffe.TRAIN or caffe.TEST, not {phase!r}")
        for path in filter(None, (prototxt, weights)):
            require_file(path)
        state: dict[str, Any] = {"phase": _PHASES[phase], "level": level, "stages": stages or ()}
        self._front(caffe_core.Net(prototxt, device=settings.device(), registry=settings.registry(), **state))
        if weights is not None:
            self.copy_from(weights)

    @classmethod
    def _of_solver(cls, core: caffe_core.Net) -> Self:
        """The solver's own passes go through this net's blobs too."""
        net = cls.__new__(cls)
        net._front(core)
        everything = range(len(net._listed))
        vars(core).update(
            forward=partial(net._run_forward, everything), backward=partial(net._run_backward, everything)
        )
        return net

    def _front(self, core: caffe_core.Net) -> None:
        self._core, self._passes, self._listed = core, Passes(core), list(with_splits(core.graph))
        self._callbacks: dict[str, list[Callback]] = defaultdict(list)
        self._layer_names = [layer.name for layer in self._listed]
        self.layers: list[Any] = [self._shown(layer) for layer in self._listed]
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict(
            (name, layer.blobs) for name, layer in zip(self._layer_names, self.layers, strict=True) if layer.blobs
        )
        self.top_names = OrderedDict((layer.name, layer.tops) for layer in self._listed)
        self.bottom_names = OrderedDict((layer.name, layer.bottoms) for layer in self._listed)
        self.blobs: OrderedDict[str, Blob] = OrderedDict()
        self.blob_loss_weights: OrderedDict[str, float] = OrderedDict()
        for layer in self._listed:
            for top, loss_weight in zip(layer.tops, layer.loss_weights, strict=True):
                self.blobs[top] = self._passes.blobs[top] if layer.node else self.blobs[layer.bottoms[0]]
                self.blob_loss_weights[top] = loss_weight
        self._blob_names = list(self.blobs)
        self.inputs = [top for layer in self._listed if layer.type == "Input" for top in layer.tops]
        split_losses = [layer.tops[0] for layer in self._listed if not layer.node and layer.loss_weights[0]]
        self.outputs = sorted([*core.outputs, *split_losses])

    def _shown(self, layer: Listed) -> Any:
        if layer.node and isinstance(layer.node.layer, Python):
            shown: Any = layer.node.layer.users
        else:
            shown = BuiltInLayer(layer.type, Blobs(Blob() for _ in (layer.node.weights if layer.node else ())))
        for index, blob in enumerate(shown.blobs):
            weights.bind(blob, self._core, layer.name, index)
        return shown

    def forward(
        self, /, blobs: Names = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> dict[str, Floats]:
        """Runs from layer `start` to layer `end`. Gives views of the outputs, or of `end`'s tops, and of `blobs`."""
        self._fill(inputs, self.inputs, "data", "input")
        self._forward(self._position(start, 0), self._position(end, len(self.layers) - 1))
        names = self.outputs if end is None else self.top_names[end]
        return {name: self.blobs[name].data for name in (*names, *(blobs or ()))}

    def backward(
        self, /, diffs: Names = None, start: str | None = None, end: str | None = None, **top_diffs: ArrayLike
    ) -> dict[str, Floats]:
        """Goes back from `start` to `end`. Gives the diffs of the inputs, or of `end`'s bottoms, and of `diffs`."""
        self._fill(top_diffs, self.outputs, "diff", "output")
        self._backward(self._position(start, len(self.layers) - 1), self._position(end, 0))
        names = self.inputs if end is None else self.bottom_names[end]
        return {name: self.blobs[name].diff for name in (*names, *(diffs or ()))}

    def forward_all(self, /, blobs: Names = None, **inputs: ArrayLike) -> dict[str, Floats]:
        """`forward` on any number of rows, a batch at a time. Gives copies."""
        return _joined([_copied(self.forward(blobs, None, None, **batch)) for batch in self._batch(inputs)], inputs)

    def forward_backward_all(
        self, /, blobs: Names = None, diffs: Names = None, **arrays: ArrayLike
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The same with `backward` after each batch. `arrays` are the inputs, and the outputs' diffs."""
        tops, gradients = [], []
        for batch in self._batch(arrays):
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            tops.append(_copied(self.forward(blobs, None, None, **inputs)))
            gradients.append(_copied(self.backward(diffs, None, None, **batch)))
        return _joined(tops, arrays), _joined(gradients, arrays)

    def reshape(self) -> None:
        """Gives every blob the shape that follows from the inputs', without a pass."""
        self._passes.reshape()

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Each pass takes the next batch of these, going round. Float32 arrays are not copied."""
        node = self._core.layers[0]
        if node.type != "MemoryData":
            raise InputError("set_input_arrays needs a net whose first layer is MemoryData", node.place)
        names = [top.name for top in node.tops]
        arrays = [np.require(each, np.float32, ["C", "W"]) for each in (data, labels)]
        size, rows = self._core.graph.shapes[node.tops[0]][0], len(arrays[0])
        if not rows or rows % size or len(arrays[1]) != rows:
            raise InputError(f"takes a multiple of {size} items and as many labels, not {rows} and {len(arrays[1])}")
        batches = zip(*(torch.from_numpy(array).split(size) for array in arrays), strict=True)
        self._passes.batches = cycle([dict(zip(names, batch, strict=True)) for batch in batches])

    def clear_param_diffs(self) -> None:
        with weights.in_use():
            self._core.clear_diffs()

    def share_with(self, other: Net) -> None:
        with weights.in_use():
            self._core.share_weights(other._core)

    def copy_from(self, path: StrPath) -> None:
        """Loads the layers that match by name, from a caffemodel or an HDF5 file."""
        with weights.in_use():
            weights.load(self._core, path)

    load_hdf5 = copy_from

    def save(self, path: StrPath) -> None:
        """Writes each layer's definition and weights, as Caffe does."""
        from caffe.saving import write_caffemodel  # caffe_pb2 loads every plugin

        with weights.in_use():
            write_caffemodel(path, self._core, self._listed)

    def save_hdf5(self, path: StrPath) -> None:
        with weights.in_use(), caffe_core.replacing(path) as temporary:
            self._core.save_weights(named := temporary.with_suffix(".h5"))  # the core goes by the suffix
            named.replace(temporary)

    def before_forward(self, callback: Callback) -> None:
        """Like the next three, calls `callback(layer_index)`. With any of them, layers run one at a time."""
        self._callbacks["before_forward"].append(callback)

    def after_forward(self, callback: Callback) -> None:
        self._callbacks["after_forward"].append(callback)

    def before_backward(self, callback: Callback) -> None:
        self._callbacks["before_backward"].append(callback)

    def after_backward(self, callback: Callback) -> None:
        self._callbacks["after_backward"].append(callback)

    def _forward(self, start: int, end: int) -> float:
        """By the layers' indices; programs call it. Returns the loss."""
        with weights.in_use():
            self._run_forward(range(start, end + 1))
        return float(self._core.loss) if self._core.graph.losses else 0.0

    def _backward(self, start: int, end: int) -> None:
        with weights.in_use():
            self._run_backward(range(end, start + 1))

    def _run_forward(self, layers: range) -> dict[str, Tensor]:
        results: dict[str, Tensor] = {}
        for span in self._spans(layers, "forward"):
            results |= self._passes.forward(span)
        return {name: results[name] for name in self._core.graph.outputs if name in results}

    def _run_backward(self, layers: range) -> None:
        for span in self._spans(layers[::-1], "backward"):
            self._passes.backward(span)

    def _spans(self, layers: range, direction: str) -> Iterator[range]:
        """The core's layers to run for these: all at once, unless there are callbacks to call between them."""
        before, after = self._callbacks[f"before_{direction}"], self._callbacks[f"after_{direction}"]
        for group in [range(index, index + 1) for index in layers] if before or after else filter(None, [layers]):
            first, last = sorted((group[0], group[-1]))
            for callback in before:
                callback(first)
            if span := range(self._listed[first].positions.start, self._listed[last].positions.stop):
                yield span
            for callback in after:
                callback(first)

    def _position(self, layer: str | None, default: int) -> int:
        if layer is not None and layer not in self.layer_dict:
            raise UnknownNameError(f"the net has no layer {quote(layer)}{did_you_mean(layer, self._layer_names)}")
        return default if layer is None else self._layer_names.index(layer)

    def _fill(self, arrays: Mapping[str, ArrayLike], names: Sequence[str], part: str, kind: str) -> None:
        if arrays and arrays.keys() != set(names):
            raise InputError(f"name every {kind} ({quote_all(names)}) or none, not {quote_all(arrays)}")
        for name, array in arrays.items():
            blob, shape = self.blobs[name], np.shape(array)
            if shape[:1] != blob.shape[:1]:
                raise InputError(f"{kind} {quote(name)} has shape {blob.shape}, not {shape}; reshape its blob first")
            getattr(blob, part)[...] = array

    def _batch(self, arrays: Mapping[str, ArrayLike]) -> Iterator[dict[str, Floats]]:
        """The rows in batches of the net's size, the last being filled up with zeros."""
        size, whole = next(iter(self.blobs.values())).num, {name: np.asarray(each) for name, each in arrays.items()}
        for start in range(0, min(map(len, whole.values()), default=0), size):
            parts = {name: array[start : start + size] for name, array in whole.items()}
            yield {
                name: np.pad(part, [(0, size - len(part)), *[(0, 0)] * (part.ndim - 1)]) for name, part in parts.items()
            }


def _copied(views: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: np.atleast_1d(view).copy() for name, view in views.items()}


def _joined(batches: Sequence[Mapping[str, Floats]], given: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    rows = min((np.shape(array)[0] for array in given.values()), default=0)
    return {name: np.concatenate([batch[name] for batch in batches])[:rows] for name in (batches or [{}])[0]}
