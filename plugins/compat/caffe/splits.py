"""The Split layers that Caffe adds wherever a top is used twice. The core needs none, but pycaffe lists them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from caffe_core import Fed, Graph, Node, Value


@dataclass(frozen=True)
class Listed:
    """A layer as pycaffe lists it."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    loss_weights: list[float]
    node: Node | None
    """None for an added Split."""
    positions: range
    """Of the core's layers that it stands for: one, or for an added Split none."""


def with_splits(graph: Graph) -> Iterator[Listed]:
    uses = Counter(bottom for node in graph.nodes for bottom in node.bottoms)
    branches: dict[Value, Iterator[str]] = {}
    for position, node in enumerate(graph.nodes):
        read = () if isinstance(node.layer, Fed) else node.bottoms
        bottoms = [next(branches[value]) if value in branches else value.name for value in read]
        tops = [top.name for top in node.tops if top.name]
        weights, splits, after = list(node.loss_weights[: len(tops)]), [], position + 1
        for index, top in enumerate(node.tops):
            is_loss = bool(node.definition.fields.loss_weight and node.loss_weights[index])
            if (count := uses[top] + is_loss) > 1:
                name = f"{top.name}_{node.name}_{index}_split"
                names = [f"{name}_{branch}" for branch in range(count)]
                moved = [weights[index] if is_loss else 0.0, *[0.0] * (count - 1)]
                weights[index] -= moved[0]
                splits.append(Listed(name, "Split", [top.name], names, moved, None, range(after, after)))
                branches[top] = iter(names[is_loss:])
        yield Listed(node.name, node.type, bottoms, tops, weights, node, range(position, after))
        yield from splits
