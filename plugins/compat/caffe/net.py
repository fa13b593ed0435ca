"""`caffe.Net`."""

from __future__ import annotations

import os
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from caffe import TEST, TRAIN, files, settings, weights
from caffe.batches import copied, in_batches, joined
from caffe.blob import Blob, Blobs, Floats
from caffe.locks import Lock
from caffe.passes import Callback, Passes
from caffe.python_layer import Python
from caffe.splits import SplitNet
from caffe_core import (
    InputError,
    Node,
    ParameterError,
    Phase,
    StrPath,
    UnknownNameError,
    did_you_mean,
    quote,
    quote_all,
)

Names = Iterable[str] | None

_PHASES: dict[int, Phase] = {TRAIN: "train", TEST: "test"}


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
            files.require_file(path)
        options = {"device": settings.device(), "registry": settings.registry()}
        self._front(Passes(SplitNet(prototxt, phase=_PHASES[phase], level=level, stages=stages or (), **options)))
        if weights is not None:
            self.copy_from(weights)

    @classmethod
    def _running(cls, passes: Passes) -> Self:
        net = cls.__new__(cls)
        net._front(passes)
        return net

    def _front(self, passes: Passes) -> None:
        self._core, self._passes, self._lock, nodes = passes.net, passes, Lock(), passes.net.graph.nodes
        self._layer_names, self._blob_names = [node.name for node in nodes], list(passes.blobs)
        self.layers: list[Any] = [self._shown(node) for node in nodes]
        named = list(zip(self._layer_names, self.layers, strict=True))
        self.layer_dict = OrderedDict(named)
        self.params = OrderedDict((name, layer.blobs) for name, layer in named if layer.blobs)
        self.top_names = OrderedDict((node.name, list(node.definition.fields.top)) for node in nodes)
        self.bottom_names = OrderedDict((node.name, list(node.definition.fields.bottom)) for node in nodes)
        self.blobs: OrderedDict[str, Blob] = OrderedDict(passes.blobs)
        self.blob_loss_weights = OrderedDict(
            pair for node in nodes for pair in zip(node.definition.fields.top, node.loss_weights, strict=False)
        )
        self.inputs = [top.name for node in nodes if node.type == "Input" for top in node.tops]
        self.outputs = list(self._core.outputs)

    def _shown(self, node: Node) -> Any:
        if isinstance(node.layer, Python):
            shown: Any = node.layer.users
        else:
            shown = BuiltInLayer(node.type, Blobs(Blob() for _ in node.weights))
        for index, blob in enumerate(shown.blobs):
            weights.bind(blob, self._core, node.name, index)
        return shown

    def __getstate__(self) -> dict[str, Any]:
        weights.upload()
        return vars(self)

    def forward(
        self, /, blobs: Names = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> dict[str, Floats]:
        """Runs from layer `start` to layer `end`. Gives views of the outputs, or of `end`'s tops, and of `blobs`."""
        with self._lock:
            self._fill(inputs, self.inputs, "data", "input")
            self._forward(self._position(start, 0), self._position(end, len(self.layers) - 1))
            names = self.outputs if end is None else self.top_names[end]
            return {name: self.blobs[name].data for name in (*names, *(blobs or ()))}

    def backward(
        self, /, diffs: Names = None, start: str | None = None, end: str | None = None, **top_diffs: ArrayLike
    ) -> dict[str, Floats]:
        """Goes back from `start` to `end`. Gives the diffs of the inputs, or of `end`'s bottoms, and of `diffs`."""
        with self._lock:
            self._fill(top_diffs, self.outputs, "diff", "output")
            self._backward(self._position(start, len(self.layers) - 1), self._position(end, 0))
            names = self.inputs if end is None else self.bottom_names[end]
            return {name: self.blobs[name].diff for name in (*names, *(diffs or ()))}

    def forward_all(self, /, blobs: Names = None, **inputs: ArrayLike) -> dict[str, Floats]:
        """`forward` on any number of rows, a batch at a time. Gives copies, so threads may share the net."""
        with self._lock:
            tops = [copied(self.forward(blobs, None, None, **batch)) for batch in self._batch(inputs)]
        return joined(tops, inputs)

    def forward_backward_all(
        self, /, blobs: Names = None, diffs: Names = None, **arrays: ArrayLike
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The same with `backward` after each batch. `arrays` are the inputs, and the outputs' diffs."""
        tops, gradients = [], []
        with self._lock:
            for batch in self._batch(arrays):
                inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
                tops.append(copied(self.forward(blobs, None, None, **inputs)))
                gradients.append(copied(self.backward(diffs, None, None, **batch)))
        return joined(tops, arrays), joined(gradients, arrays)

    def reshape(self) -> None:
        """Gives every blob the shape that follows from the inputs', without a pass."""
        self._passes.blobs.reshape()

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
        self._passes.batches = deque(dict(zip(names, batch, strict=True)) for batch in batches)

    def clear_param_diffs(self) -> None:
        with weights.in_use():
            self._core.clear_diffs()

    def share_with(self, other: Net) -> None:
        with weights.in_use():
            self._core.share_weights(other._core)

    def copy_from(self, path: StrPath) -> None:
        """Loads the layers that match by name, from a caffemodel or an HDF5 file."""
        with weights.in_use():
            files.load_weights(self._core, path)

    load_hdf5 = copy_from

    def save(self, path: StrPath) -> None:
        """Writes each layer's definition and weights, as Caffe does."""
        from caffe.saving import write_caffemodel  # caffe_pb2 loads every plugin

        with weights.in_use():
            write_caffemodel(path, self._core)

    def save_hdf5(self, path: StrPath) -> None:
        with weights.in_use():
            files.save_hdf5(self._core, path)

    def before_forward(self, callback: Callback) -> None:
        """Like the next three, calls `callback(layer_index)`. With any of them, layers run one at a time."""
        self._passes.around_forward.before.append(callback)

    def after_forward(self, callback: Callback) -> None:
        self._passes.around_forward.after.append(callback)

    def before_backward(self, callback: Callback) -> None:
        self._passes.around_backward.before.append(callback)

    def after_backward(self, callback: Callback) -> None:
        self._passes.around_backward.after.append(callback)

    def _forward(self, start: int, end: int) -> float:
        """By the layers' indices; programs call it. Returns the loss."""
        with weights.in_use():
            self._passes.forward(range(start, end + 1))
        return float(self._core.loss) if self._core.graph.losses else 0.0

    def _backward(self, start: int, end: int) -> None:
        with weights.in_use():
            self._passes.backward(range(end, start + 1))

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
        return in_batches(arrays, next(iter(self.blobs.values())).num)
