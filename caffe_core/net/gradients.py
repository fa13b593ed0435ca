"""Caffe's need-backward analysis: which values have a gradient, and where it is cut off."""

from dataclasses import dataclass

from caffe_core.net.graph import Graph, Node, Value


@dataclass(frozen=True)
class GradientFlow:
    differentiable: frozenset[Value]
    """The weights and values that get a gradient."""
    passed_to: dict[Node, tuple[bool, ...]]
    """For each layer, whether it passes a gradient to each of its bottoms and then its weights."""
    forced: bool = False


def gradient_flow(graph: Graph) -> GradientFlow:
    """A gradient flows from a loss to the weights that learn. `force_backward` makes it flow everywhere."""
    forced = graph.force_backward
    under_loss = set(graph.losses)
    passed_to = {}
    for node in reversed(graph.nodes):
        counts = not under_loss.isdisjoint(node.tops)
        allowed = node.definition.fields.propagate_down or [True] * len(node.bottoms)
        bottoms = [forced or (counts and allows) for allows in allowed]
        weights = [graph.weights[use.value].learned and (forced or (counts and not use.frozen)) for use in node.weights]
        under_loss.update(bottom for bottom, passes in zip(node.bottoms, bottoms, strict=True) if passes)
        passed_to[node] = (*bottoms, *weights)

    differentiable: set[Value] = set()
    for node in graph.nodes:
        passes = passed_to[node]
        learning = [use.value for use, flows in zip(node.weights, passes[len(node.bottoms) :], strict=True) if flows]
        fed = any(flows and bottom in differentiable for bottom, flows in zip(node.bottoms, passes, strict=False))
        if forced or learning or fed:
            differentiable.update(learning, node.tops)
    return GradientFlow(frozenset(differentiable), passed_to, forced)


def free_flow(graph: Graph) -> GradientFlow:
    """For torch's users, who choose by `requires_grad` what has a gradient. Only `propagate_down` cuts it off."""
    passed_to = {
        node: (*(node.definition.fields.propagate_down or [True] * len(node.bottoms)), *[True] * len(node.weights))
        for node in graph.nodes
    }
    return GradientFlow(frozenset(bottom for node in graph.nodes for bottom in node.bottoms), passed_to)
