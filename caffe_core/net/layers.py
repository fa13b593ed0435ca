"""`net.layers`: finding a net's layers."""

from collections.abc import Iterator

from caffe_core.errors import UnknownNameError
from caffe_core.names import Named
from caffe_core.net.graph import Graph, Node
from caffe_core.registry.discovery import name_key


class Layers:
    """The layers in running order, by position or by name. Of several with one name, the first is found."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._positions = Named("layer", {node.name: at for at, node in reversed(list(enumerate(graph.nodes)))})

    def __iter__(self) -> Iterator[Node]:
        return iter(self._graph.nodes)

    def __len__(self) -> int:
        return len(self._graph.nodes)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __getitem__(self, key: str | int) -> Node:
        return self._graph.nodes[self.index(key)]

    def index(self, key: str | int) -> int:
        if isinstance(key, str):
            return self._positions[key]
        if not -len(self) <= key < len(self):
            raise UnknownNameError(f"the net has {len(self)} layers, so there is no layer {key}")
        return key % len(self)

    def of_type(self, type_name: str) -> list[Node]:
        return [node for node in self if name_key(node.type) == name_key(type_name)]

    def producer(self, blob: str) -> Node:
        """The layer that makes a blob. Those that work on it in place are among its consumers."""
        first, _ = Named("blob", self._graph.blobs)[blob]
        return next(node for node in self if first in node.tops)

    def consumers(self, blob: str) -> list[Node]:
        self.producer(blob)
        return [node for node in self if blob in node.definition.fields.bottom]

    @property
    def sources(self) -> list[Node]:
        """The input and data layers."""
        return [node for node in self if not node.definition.fields.bottom and not node.weights]

    @property
    def losses(self) -> list[Node]:
        """The layers that add to the loss. What a loss judges is its `bottoms[0]`."""
        return [node for node in self if any(node.loss_weights)]

    def __repr__(self) -> str:
        return f"<{len(self)} layers>"
