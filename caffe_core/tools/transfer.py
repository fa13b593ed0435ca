"""Moving weights and state from net to net, and starting weights afresh."""

from collections.abc import Iterable, Mapping

from caffe_core.blob import Blob
from caffe_core.errors import Problems, WeightsError
from caffe_core.formats.stored import StoredBlob, StoredLayer
from caffe_core.net.loading import WeightReport
from caffe_core.net.net import Net


def copy_weights(
    source: Net, target: Net, names: Mapping[str, str] | None = None, *, transposed: bool = False, fit: bool = False
) -> WeightReport:
    """Copies each layer to its namesake, or only the layers in `names`, from each key to its value.

    `transposed` swaps the height and width of filters. `fit` is as in `Net.load_weights`.
    """

    def stored(blob: Blob) -> StoredBlob:
        values = blob.stored().array()
        return StoredBlob.of(values.swapaxes(2, 3).copy() if transposed and values.ndim == 4 else values)

    for name in (names or {}).values():
        target.params[name]  # refuses a name that the target lacks
    pairs = {name: name for name in source.params} if names is None else names
    layers = [StoredLayer(new, tuple(map(stored, source.params[old]))) for old, new in pairs.items()]
    return target.load_weights(layers, fit=fit)


def copy_state(source: Net, target: Net) -> None:
    """Has each layer with bottoms, such as an LSTM, carry on from where its namesake is."""
    for node in source.layers:
        if node.bottoms and node.name in target.layers and (state := node.layer.get_state()):
            namesake = target.layers[node.name]
            if namesake.type != node.type:
                raise WeightsError(f"is a {namesake.type}, and cannot take the state of a {node.type}", namesake.place)
            namesake.layer.set_state(state)


def refill(net: Net, layers: Iterable[str] | None = None, *, weights: bool = True, biases: bool = True) -> None:
    """Runs the fillers again, in all layers or those named. A bias is a learned vector after a layer's first blob."""
    problems, nodes = Problems(), {node.name: node for node in net.layers if node.weights}
    for name in net.params if layers is None else [layers] if isinstance(layers, str) else layers:
        net.params[name]  # refuses a name that has no weights
        for index, use in enumerate(nodes[name].weights):
            spec = net.graph.weights[use.value]
            if biases if index and spec.learned and len(use.shape) <= 1 else weights:
                with problems.at(nodes[name].place):
                    spec.fill(net.weights[use.value].data, spec.filler)
    problems.raise_any()
