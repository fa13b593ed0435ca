"""The same graph in another phase or on another device."""

from dataclasses import replace

import torch

from caffe_core.layer import Phase
from caffe_core.net.graph import Graph, Node


def variant_of(graph: Graph, phase: Phase, device: torch.device) -> Graph:
    """The same layers and values, with each layer set up afresh. One that names its own phase keeps it."""
    variant = replace(graph, phase=phase, nodes=tuple(_set_up(node, phase, device) for node in graph.nodes))
    carry_state(graph, variant)
    return variant


def carry_state(source: Graph, target: Graph) -> None:
    """From a graph to a variant of it."""
    for old, new in zip(source.nodes, target.nodes, strict=True):
        if new.layer is not old.layer and (state := old.layer.get_state()):
            new.layer.set_state(state)


def _set_up(node: Node, phase: Phase, device: torch.device) -> Node:
    context = node.layer.context
    # A layer that reads or writes files carries on with them, in its own phase.
    keeps_phase = node.definition.fields.phase in ("TRAIN", "TEST", "RUN") or not (node.bottoms and node.tops)
    context = replace(context, phase=context.phase if keeps_phase else phase, device=device)
    if keeps_phase and context == node.layer.context:
        return node
    return replace(node, layer=type(node.layer)(node.layer.params, context))
