"""The work and the memory of each layer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from caffe_core.net.graph import Graph, Node, Value
from caffe_core.net.infer import shapes_for
from caffe_core.shapes import Shape

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Cost:
    top_shapes: tuple[Shape, ...]
    multiply_adds: int
    weight_bytes: int
    """A shared weight counts for its first layer."""
    activation_bytes: int
    """Of the blobs that the layer makes. The tuned plan holds only a few of them at a time."""


def costs(graph: Graph, input_shapes: Mapping[str, Shape] | None = None) -> dict[Node, Cost]:
    """What each layer costs in fp32, at the declared input shapes or at others."""
    shapes = {**graph.shapes, **shapes_for(graph, input_shapes or {})}
    counted: set[Value] = set()
    found = {}
    for node in graph.nodes:
        owned = {use.value for use in node.weights} - counted
        counted |= owned
        made = [top for top in node.tops if top.name not in node.definition.fields.bottom]
        found[node] = Cost(
            tuple(shapes[top] for top in node.tops),
            node.layer.multiply_adds(*(shapes[bottom] for bottom in node.bottoms)),
            FLOAT_BYTES * sum(math.prod(graph.weights[value].shape) for value in owned),
            FLOAT_BYTES * sum(math.prod(shapes[top]) for top in made),
        )
    return found
