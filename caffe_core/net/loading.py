"""Matches the layers of a weights file with those of a net, by name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from caffe_core.errors import Place, Problems, WeightsError, did_you_mean, quote_all
from caffe_core.formats.stored import Floats, StoredBlob, StoredLayer
from caffe_core.net.graph import Graph, Node, Value
from caffe_core.shapes import Shape


@dataclass(frozen=True)
class WeightReport:
    """What a weights file does for a net, as lists of layer names."""

    loaded: tuple[str, ...] = ()
    """Layers that take their weights from the file."""
    skipped: tuple[str, ...] = ()
    """Layers of the file that go unused."""
    unset: tuple[str, ...] = ()
    """Layers of the net with weights that the file lacks."""


@dataclass(frozen=True)
class WeightMatch:
    arrays: dict[Value, Floats]
    diffs: dict[Value, Floats]
    report: WeightReport
    refused: frozenset[str]


def match_weights(
    graph: Graph, stored: Sequence[StoredLayer], file: str | None, problems: Problems, skip: Collection[str] = ()
) -> WeightMatch:
    """Finds the array for each weight that the file holds. What does not fit goes to `problems`."""
    nodes = {node.name: node for node in sorted(graph.nodes, key=lambda node: bool(node.weights))}
    arrays: dict[Value, Floats] = {}
    diffs: dict[Value, Floats] = {}
    refused, skipped = set(), []
    for layer in stored:
        if layer.name not in nodes or layer.name in skip:
            skipped.append(layer.name)
            continue
        refused.add(layer.name)
        with problems.at(nodes[layer.name].place):
            for value, blob in _match_layer(nodes[layer.name], layer, file or "the source"):
                arrays[value] = blob.values.reshape(graph.weights[value].shape)
                if blob.diff is not None:
                    diffs[value] = StoredBlob(graph.weights[value].shape, blob.diff).array()
            refused.discard(layer.name)
    weighted = [node for node in graph.nodes if node.weights]
    filled = {node.name: all(use.value in arrays for use in node.weights) for node in weighted}
    loaded = tuple(name for name in filled if filled[name])
    unset = tuple(name for name in filled if not filled[name] and name not in refused)
    if weighted and not any(layer.name in nodes for layer in stored):
        found = f"it has {quote_all(skipped, 5)}" if stored else "it has no layers with weights"
        fact = f"no layer matches by name: {found}, while the net needs {quote_all(filled, 5)}"
        problems.append(WeightsError(f"{fact}; are these another net's weights?", Place(file)))
    return WeightMatch(arrays, diffs, WeightReport(loaded, tuple(dict.fromkeys(skipped)), unset), frozenset(refused))


def refuse_noise(graph: Graph, match: WeightMatch, file: str | None, problems: Problems) -> None:
    """Outside training, a layer that is left with its fillers' values gives answers that mean nothing."""
    if graph.phase == "train" or not (match.arrays or match.refused):
        return
    for node in graph.nodes:
        lacking = any(use.value not in match.arrays and not graph.weights[use.value].fixed for use in node.weights)
        if lacking and node.name not in match.refused:
            hint = did_you_mean(node.name, match.report.skipped[:300]) or (
                "; check that the two files belong together, or to start it from its fillers use Net.load_weights"
            )
            with problems.at(node.place):
                raise WeightsError(f"{file} has no weights for this layer{hint}")


def fit(blob: StoredBlob, shape: Shape, what: str) -> Floats:
    """The stored values in the shape that a layer needs, from which they may differ only by axes of size 1."""
    if not blob.has_shape(shape):
        raise WeightsError(f"{what} has shape {blob.shape[:32]}, but the layer needs shape {shape}")
    array = StoredBlob(shape, blob.values).array()
    if not (np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0))):
        raise WeightsError(f"{what} holds NaN or infinity; the training had probably diverged")
    return array


def _match_layer(node: Node, layer: StoredLayer, file: str) -> list[tuple[Value, StoredBlob]]:
    found, needed = len(layer.blobs), len(node.weights)
    if found > needed or (found < needed and layer.complete):
        hint = "; check bias_term" if abs(found - needed) == 1 else ""
        raise WeightsError(f"{file} has {found} blob(s) for this layer, which needs {needed}{hint}")
    return [
        (use.value, StoredBlob.of(fit(blob, use.shape, f"blob {index} in {file}"), blob.diff))
        for index, (use, blob) in enumerate(zip(node.weights, layer.blobs, strict=False))
        if blob is not None
    ]
