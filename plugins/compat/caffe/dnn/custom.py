"""Layers in the form that `cv2.dnn_registerLayer` takes."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from caffe.blob import Floats
from caffe_core import Entry, Layer, Message, Params, Quoted, Registry, Shape, StoredLayer, at_least

_WIRING = {"name", "bottom", "top", "include", "exclude"}

_registered: dict[str, Any] = {}


def registerLayer(type: str, layer_class: Any) -> None:
    """Nets read from now on use `layer_class(params, blobs)`, with `getMemoryShapes` and `forward`, for this type."""
    _registered[type] = layer_class


def unregisterLayer(type: str) -> None:
    _registered.pop(type, None)


class _Custom(Layer[Params]):
    bottoms = at_least(1)
    tops = at_least(1)
    stateful = True  # for all we know

    users: Any

    def reshape(self, *bottoms: Shape) -> list[Shape]:
        return [tuple(map(int, shape)) for shape in self.users.getMemoryShapes([list(shape) for shape in bottoms])]

    def forward(self, *bottoms: Tensor) -> list[Tensor]:
        # Such layers keep the sizes that they work out in getMemoryShapes.
        self.reshape(*(tuple(bottom.shape) for bottom in bottoms))
        tops = self.users.forward([bottom.numpy(force=True).copy() for bottom in bottoms])
        return [torch.tensor(np.ascontiguousarray(top, np.float32), device=self.context.device) for top in tops]


def with_custom_layers(net: Message, stored: Sequence[StoredLayer]) -> tuple[Message, Registry | None]:
    """The net with a type of its own for each layer whose type is registered, and a registry that has those."""
    registry, entries = Registry() if _registered else None, list(net.entries)
    blobs = {layer.name: layer.blobs for layer in stored}
    for index, (key, layer, line) in enumerate(net.entries):
        if registry and isinstance(layer, Message) and (kind := layer.text("type") or "") in _registered:
            arrays: list[Floats] = [blob.array() for blob in blobs.get(layer.text("name") or "", ()) if blob]
            own_type = f"{kind}#{index}"
            registry.add(type(own_type, (_Custom,), {"users": _registered[kind](_flattened(layer), arrays)}))
            wiring = [Entry("type", Quoted(own_type), line), *layer.only(_WIRING).entries]
            entries[index] = Entry(key, layer.holding(wiring), line)
    return net.holding(entries), registry


def _flattened(layer: Message) -> Mapping[str, object]:
    """The fields of all of a layer's blocks side by side, as OpenCV hands them over."""
    found: dict[str, list[object]] = {}
    blocks = [value for key, value, _ in layer.entries if key.endswith("_param") and isinstance(value, Message)]
    for block in blocks:
        for key, value, _ in block.entries:
            if isinstance(value, Message):
                blocks.append(value)
            else:
                found.setdefault(key, []).append(_literal(value))
    return {key: values[0] if len(values) == 1 else values for key, values in found.items()}


def _literal(text: str) -> object:
    try:
        return str(text) if isinstance(text, Quoted) else ast.literal_eval(text.capitalize())
    except (ValueError, SyntaxError):
        return text  # the name of an enum's value
