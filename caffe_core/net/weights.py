"""The memory of a net's weights: allocated, loaded or filled, and listed for saving."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from caffe_core.blob import Blob, ReshapedBlob
from caffe_core.errors import DeviceError, Problems, WeightsError
from caffe_core.formats.stored import Floats, StoredBlob, StoredLayer
from caffe_core.net.graph import Graph, Value
from caffe_core.shapes import Shape


def allocate(graph: Graph, arrays: dict[Value, Floats], device: torch.device) -> dict[Value, Blob]:
    """A blob for each weight, from its filler if it has no array. `arrays` is emptied, to save memory."""
    blobs: dict[Value, Blob] = {}
    problems = Problems()
    for value, spec in graph.weights.items():
        try:
            tensor = torch.empty(spec.shape, dtype=torch.float32, device=device)
        except RuntimeError as error:
            raise DeviceError(f"{device} has no memory left for weights of shape {spec.shape}", spec.place) from error
        with problems.at(spec.place):
            if value in arrays:
                tensor.copy_(torch.from_numpy(arrays.pop(value)))
            else:
                spec.fill(tensor, spec.filler)
        blobs[value] = Blob(tensor, copy=False)
    problems.raise_any()
    return blobs


def by_layer(graph: Graph, blobs: Mapping[Value, Blob]) -> dict[str, tuple[Blob, ...]]:
    weighted = (node for node in graph.nodes if node.weights)
    return {node.name: tuple(_shaped(blobs[use.value], use.shape) for use in node.weights) for node in weighted}


def namesakes(graph: Graph, others: Mapping[str, Sequence[Blob]]) -> dict[Value, Blob]:
    """For each weight, the blob in its position in another net's layer of the same name."""
    found: dict[Value, Blob] = {}
    problems = Problems()
    for node in graph.nodes:
        if node.weights and node.name in others:
            ours, theirs = [use.shape for use in node.weights], [blob.shape for blob in others[node.name]]
            if ours != theirs:
                problems.append(
                    WeightsError(f"has weights of shapes {ours}, but the other net's are {theirs}", node.place)
                )
            for use, blob in zip(node.weights, others[node.name], strict=False):
                found[use.value] = _shaped(blob, graph.weights[use.value].shape)
    problems.raise_any()
    return found


def _shaped(blob: Blob, shape: Shape) -> Blob:
    return blob if blob.shape == shape else ReshapedBlob(blob, shape)


def fitted(layers: Iterable[StoredLayer], params: Mapping[str, Sequence[Blob]]) -> list[StoredLayer]:
    """The layers with each blob of another size laid over a copy of the present one, from the first index on."""

    def fit(stored: StoredBlob | None, blob: Blob) -> StoredBlob | None:
        surplus = len(stored.shape) - len(blob.shape) if stored else -1
        if stored is None or surplus < 0 or set(stored.shape[:surplus]) - {1} or stored.has_shape(blob.shape):
            return stored
        values, incoming = blob.stored().array(), stored.array().reshape(stored.shape[surplus:])
        overlap = tuple(slice(min(sizes)) for sizes in zip(values.shape, incoming.shape, strict=True))
        values[overlap] = incoming[overlap]
        return StoredBlob.of(values)

    return [
        replace(layer, blobs=tuple(map(fit, layer.blobs, params[layer.name])))
        if layer.name in params and len(params[layer.name]) == len(layer.blobs)
        else layer
        for layer in layers
    ]


def for_saving(graph: Graph, blobs: Mapping[Value, Blob], *, diffs: bool, owners_only: bool) -> Iterator[StoredLayer]:
    """Every layer, since Caffe's HDF5 reader insists on those without weights too."""
    saved: set[Value] = set()
    for node in graph.nodes:
        stored: list[StoredBlob | None] = []
        for use in node.weights:
            left_out = owners_only and use.value in saved
            stored.append(None if left_out else _shaped(blobs[use.value], use.shape).stored(diff=diffs))
            saved.add(use.value)
        yield StoredLayer(node.name, tuple(stored), node.type)
