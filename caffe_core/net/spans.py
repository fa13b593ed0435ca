"""A run of consecutive layers as a graph of its own."""

from dataclasses import replace

from caffe_core.input import Fed
from caffe_core.net.graph import Graph, Value


def part_of(graph: Graph, span: range) -> Graph:
    """The part's inputs are what it reads but does not write. Its outputs are what is needed after it."""
    if len(span) == len(graph.nodes):
        return graph
    nodes = graph.nodes[span.start : span.stop]
    written = {top for node in nodes for top in node.tops}
    inputs = {bottom.name: bottom for node in nodes for bottom in node.bottoms if bottom not in written}
    blobs: dict[str, tuple[Value, Value]] = {}
    for node in nodes:
        for value in node.tops if isinstance(node.layer, Fed) else (*node.bottoms, *node.tops):
            if value.name in graph.blobs:
                blobs[value.name] = (blobs.get(value.name, (value,))[0], value)
    outputs = {name: value for name, value in live_at(graph, span.stop).items() if value in written}
    weights = {use.value: graph.weights[use.value] for node in nodes for use in node.weights}
    return replace(graph, nodes=nodes, inputs=inputs, outputs=outputs, blobs=blobs, weights=weights)


def live_at(graph: Graph, position: int) -> dict[str, Value]:
    """The values written before a position that are outputs, or are read from there on. Sorted by name."""
    needed = {*graph.outputs.values(), *(bottom for node in graph.nodes[position:] for bottom in node.bottoms)}
    live = {top.name: top for node in graph.nodes[:position] for top in node.tops if top in needed}
    return dict(sorted(live.items()))
