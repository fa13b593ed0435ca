"""`cv2.dnn.Net`, for Caffe models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

import caffe_core
from caffe import settings
from caffe.blob import Floats
from caffe.dnn.custom import with_custom_layers
from caffe.dnn.inputs import Inputs
from caffe.locks import Lock
from caffe_core import (
    CaffeError,
    Fed,
    InputError,
    Message,
    Node,
    Place,
    StoredLayer,
    UnknownNameError,
    WeightsError,
    did_you_mean,
    quote,
    quote_all,
)

DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16 = 6, 7

_GPU_PRECISIONS = {DNN_TARGET_CUDA: "fp32", DNN_TARGET_CUDA_FP16: "fp16"}


class Layer:
    """What `getLayer` gives."""

    def __init__(self, net: Net, node: Node, name: str) -> None:
        self._net, self._node, self.name, self.type = net, node, name, node.type

    @property
    def blobs(self) -> tuple[Floats, ...]:
        """Copies of the weights; none if the file had none. Assign a list of arrays to set them."""
        return tuple(blob.stored().array() for blob in self._held() if self._node.name not in self._net._unset)

    @blobs.setter
    def blobs(self, arrays: Sequence[ArrayLike]) -> None:
        held, sizes = self._held(), [np.size(array) for array in arrays]
        needed = [blob.data.numel() for blob in held]
        if not sizes or sizes != needed[: len(sizes)]:
            raise WeightsError(f"its blobs hold {needed} values, but the arrays hold {sizes}", self._node.place)
        for blob, array in zip(held, arrays, strict=False):
            blob.data = np.reshape(array, blob.shape)
        self._net._unset.discard(self._node.name)

    def _held(self) -> Sequence[caffe_core.Blob]:
        return self._net._core.params[self._node.name] if self._node.weights else ()


class Net:
    """Layers are numbered from 1 and go by their names, but for a Convolution, which goes by its top."""

    def __init__(self, definition: Message, stored: Sequence[StoredLayer], file: str | None = None) -> None:
        definition, registry = with_custom_layers(caffe_core.upgrade_net(definition), stored)
        self._build = partial(caffe_core.Net, definition, registry=registry)
        self._core = core = self._build()
        try:
            unset = core.load_weights(stored).unset if stored else core.params
        except CaffeError as error:
            raise error.at(Place(file)) from None
        specs = core.graph.weights
        noisy = (node for node in core.layers if not all(specs[use.value].fixed for use in node.weights))
        self._unset = {node.name for node in noisy if node.name in unset}
        self._positions = [at for at, node in enumerate(core.layers) if not isinstance(node.layer, Fed)]
        self._names = tuple(_name_of(core.layers[at]) for at in self._positions)
        self._fed_at = {
            top.name: at for at, node in enumerate(core.layers) if isinstance(node.layer, Fed) for top in node.tops
        }
        self._inputs, self._lock = Inputs({}), Lock()

    def empty(self) -> bool:
        return False

    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: float | Sequence[float] = 0
    ) -> None:
        """Sets an input, by default the first, to `(blob - mean) * scalefactor`. Its size may change."""
        inputs, array = self._core.inputs, np.array(blob, np.float32)
        if not inputs or (name and name not in inputs):
            raise UnknownNameError(f"the net has no input {quote(name)}; it has {quote_all(inputs) or 'none'}")
        if np.count_nonzero(mean):
            for channel, value in zip(array.swapaxes(0, 1), np.ravel(mean), strict=False):
                channel -= value
        if scalefactor != 1:
            array *= scalefactor
        self._inputs.set(name or inputs[0], array)

    def forward(self, outputName: str | Sequence[str] = "", outBlobNames: Sequence[str] | None = None) -> Any:
        """A copy of the first top of a layer, by default the last; for a list of names, a tuple of those."""
        names = outputName if outBlobNames is None else outBlobNames
        if isinstance(names, str):
            return self._tops([self._position(names) if names else self._positions[-1]])[0]
        return tuple(self._tops([self._position(name) for name in names]))

    def getLayerNames(self) -> tuple[str, ...]:
        return self._names

    def getLayerId(self, layer: str) -> int:
        return self._names.index(layer) + 1 if layer in self._names else -1

    def getLayer(self, layer: int | str) -> Layer:
        if not isinstance(layer, str) and not 1 <= layer <= len(self._names):
            raise UnknownNameError(
                f"the layers are numbered from 1 to {len(self._names)}, so there is no layer {layer}"
            )
        node = self._core.layers[self._position(layer) if isinstance(layer, str) else self._positions[layer - 1]]
        return Layer(self, node, _name_of(node))

    def getParam(self, layer: int | str, numParam: int = 0) -> Floats:
        return self.getLayer(layer).blobs[numParam]

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        read = {bottom for node in self._core.layers for bottom in node.bottoms}
        ends = [read.isdisjoint(self._core.layers[at].tops) for at in self._positions]
        return np.flatnonzero(ends).astype(np.int32) + 1

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._names[number - 1] for number in self.getUnconnectedOutLayers())

    def setPreferableBackend(self, backendId: int) -> None:
        """The backend is always PyTorch."""

    def setPreferableTarget(self, targetId: int) -> None:
        """The two CUDA targets move the net to the GPU, if there is one. Every other means the CPU."""
        device, precision = ("cuda", _GPU_PRECISIONS[targetId]) if targetId in _GPU_PRECISIONS else ("cpu", "fp32")
        if device == "cuda" and not settings.has_gpu():
            return
        if (device, precision) != (self._core.device.type, self._core.precision):
            moved = self._build(device=device, precision=precision)
            for new, old in zip(moved.weights.values(), self._core.weights.values(), strict=True):
                new.data = old.data
            self._core = moved

    def _position(self, name: str) -> int:
        if name not in self._names:
            raise UnknownNameError(f"the net has no layer {quote(name)}{did_you_mean(name, self._names)}")
        return self._positions[self._names.index(name)]

    def _tops(self, positions: Sequence[int]) -> list[Floats]:
        """One pass as far as the last of the layers, and another for any whose top is overwritten on the way."""
        nodes, inputs, found = self._core.graph.nodes, self._inputs.take(), dict[int, Tensor]()
        with self._lock:  # an inner blob is read after its pass, and another thread's must not come between
            while waiting := [at for at in positions if at not in found]:
                last = max(waiting)
                results = self._run(last, inputs)
                for at in waiting:
                    if not nodes[at].tops:
                        raise InputError("it has no top to give", nodes[at].place)
                    name = nodes[at].tops[0].name
                    if not any(top.name == name for node in nodes[at + 1 : last + 1] for top in node.tops):
                        found[at] = results[name] if name in results else self._core.blobs[name].data
        batch = len(next(iter(inputs.values()), ()))
        return [_as_in_opencv(nodes[at], found[at], batch) for at in positions]

    def _run(self, last: int, inputs: Mapping[str, Floats]) -> dict[str, Tensor]:
        for node in self._core.graph.nodes[: last + 1] if self._unset else ():
            if node.name in self._unset:
                raise WeightsError("no weights were read for it; set them through getLayer(...).blobs", node.place)
        needed = [name for name, at in self._fed_at.items() if at <= last]
        if lacking := [name for name in needed if name not in inputs]:
            raise InputError(f"call setInput for {quote_all(lacking)} first")
        return self._core.between(0, last).forward(**{name: inputs[name] for name in needed})


def _name_of(node: Node) -> str:
    return node.tops[0].name if node.type == "Convolution" else node.name


def _as_in_opencv(node: Node, top: Tensor, batch: int) -> Floats:
    """Detections come in a fixed number of rows, of which the spare ones are zeros."""
    array: Floats = top.numpy(force=True)
    if node.type != "DetectionOutput":
        return array
    rows = array[0, 0][array[0, 0, :, 1] >= 0]
    padded = np.zeros((1, 1, max(batch * getattr(node.layer.params, "keep_top_k", 0), len(rows), 1), 7), np.float32)
    padded[0, 0, : len(rows)] = rows
    return padded
