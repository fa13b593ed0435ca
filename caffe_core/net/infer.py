"""Works out shapes, and refuses sizes that a layer cannot take before torch could broadcast them away."""

from collections.abc import Mapping, Sequence
from typing import Any

from caffe_core.errors import CaffeError, ShapeError, WiringError, quote
from caffe_core.layer import Layer
from caffe_core.names import refuse_unknown
from caffe_core.net.graph import Graph, Node, Value
from caffe_core.params import Params
from caffe_core.shapes import Shape, within_limits


def top_shapes(layer: Layer[Params], bottoms: Sequence[Shape], tops: Sequence[Value]) -> dict[Value, Shape]:
    result: Any = layer.reshape(*bottoms)
    is_one_shape = result == () or (len(result) > 0 and isinstance(result[0], int))
    shapes = [result] if is_one_shape else result
    if len(shapes) != len(tops):
        raise WiringError(f"gives {len(shapes)} top(s) for these bottoms and settings, but names {len(tops)}")
    return {top: within_limits(tuple(shape), f"top {quote(top.name)}") for top, shape in zip(tops, shapes, strict=True)}


def shapes_for(graph: Graph, inputs: Mapping[str, Shape]) -> dict[Value, Shape]:
    """Every shape that follows from those of some inputs, the others being as declared. Raises `ShapeError`."""
    refuse_unknown(inputs, graph.inputs, "input")
    given = {value: tuple(inputs.get(name, graph.shapes[value])) for name, value in graph.inputs.items()}
    return infer_shapes(graph, given)


def infer_shapes(graph: Graph, given: Mapping[Value, Shape]) -> dict[Value, Shape]:
    """The shapes that follow from those of the inputs, and of the data-dependent tops computed so far."""
    shapes = dict(given)
    for node in graph.nodes:
        if all(bottom in shapes for bottom in node.bottoms):
            bottoms = [shapes[bottom] for bottom in node.bottoms]
            try:
                tops = top_shapes(node.layer, bottoms, node.tops)
                _check_weights(node, bottoms)
            except CaffeError as error:
                error.fact += _unusual_inputs(graph, given)
                raise error.at(node.place) from None
            if not node.layer.data_dependent:
                shapes.update(tops)
    return shapes


def _check_weights(node: Node, bottoms: Sequence[Shape]) -> None:
    if not node.weights:
        return
    for needed, held in zip(node.layer.weights(*bottoms), node.weights, strict=True):
        if tuple(needed.shape) != held.shape:
            raise ShapeError(
                f"a bottom of shape {bottoms[0]} would need weights of shape {tuple(needed.shape)}, "
                f"but they have shape {held.shape}"
            )


def _unusual_inputs(graph: Graph, given: Mapping[Value, Shape]) -> str:
    return "".join(
        f"; input {quote(name)} has shape {given[value]} where the net declares {graph.shapes[value]}"
        for name, value in graph.inputs.items()
        if given[value] != graph.shapes[value]
    )
