"""`net.blobs`. The core is asked for a blob only when the user is, since one that is read stays out of fusions."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import SupportsIndex

import torch
from torch import Tensor

import caffe_core
from caffe.blob import Blob, Mirror
from caffe_core import Graph, Shape, Value


class Activation(Blob):
    def __init__(self, inner: caffe_core.Blob, value: Value, shape: Shape) -> None:
        super().__init__(*shape)
        self.stores = self.values, self.gradient = Mirror(), Mirror()
        self._value, self._inner_data = value, partial(getattr, inner, "data")
        self._inner_shape: Callable[[], Shape] = partial(getattr, inner, "shape")

    def tensor(self) -> Tensor:
        return self.values.tensor(self.find_shape())

    def follow(self, result: Tensor | None, shapes: "_Shapes | None") -> None:
        """A pass has written this blob. It may have returned it, and its inputs may have settled the shapes."""
        if result is not None:
            self.find_shape = partial(tuple, result.shape)
            self.values.follow(result.detach)
        else:
            self.find_shape = partial(shapes.of, self._value, self._inner_shape) if shapes else self._inner_shape
            self.values.follow(self._inner_data)


class Branch(Activation):
    """A top of a Split. As in Caffe it has the bottom's very data, and a diff of its own."""

    def __init__(self, source: Activation) -> None:
        self.stores = self.values, self.gradient = source.values, Mirror()
        self._source, self.find_shape = source, partial(getattr, source, "shape")

    def reshape(self, *shape: SupportsIndex) -> None:
        self._source.reshape(*shape)

    def follow(self, result: Tensor | None, shapes: "_Shapes | None") -> None:
        """Its source does."""


class Activations(dict[str, Activation]):
    def __init__(self, net: caffe_core.Net) -> None:
        self._graph = graph = net.graph
        self._latest_shapes = _Shapes(graph, {})
        sources = _sources_of_branches(graph)
        for name, (_, last) in graph.blobs.items():
            shape = graph.shapes[last]
            self[name] = Branch(self[sources[name]]) if name in sources else Activation(net.blobs[name], last, shape)
            if last in graph.losses:
                self[name].gradient.follow(partial(torch.full, shape, graph.losses[last]))

    def follow(self, names: Iterable[str], results: Mapping[str, Tensor], *, shaped_by_inputs: bool) -> None:
        """A pass has written these blobs."""
        shapes = self._shapes() if shaped_by_inputs else None
        for name in names:
            self[name].follow(results.get(name), shapes)

    def reshape(self) -> None:
        """Gives every blob the shape that follows from the inputs'."""
        shapes = self._shapes()
        for name, (_, last) in self._graph.blobs.items():
            self[name].reshape(*shapes.of(last, self[name].find_shape))

    def _shapes(self) -> "_Shapes":
        inputs = {name: self[name].find_shape() for name in self._graph.inputs}
        if inputs != self._latest_shapes.inputs:
            self._latest_shapes = _Shapes(self._graph, inputs)
        return self._latest_shapes


class _Shapes:
    """Those that follow from some shapes of the inputs, worked out when the first is asked for."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Shape]) -> None:
        self._graph, self.inputs = graph, inputs
        self._known: Mapping[Value, Shape] | None = None

    def of(self, value: Value, otherwise: Callable[[], Shape]) -> Shape:
        """`otherwise` answers for a shape that depends on the data."""
        if self._known is None:
            self._known = caffe_core.shapes_for(self._graph, self.inputs)
        return self._known[value] if value in self._known else otherwise()


def _sources_of_branches(graph: Graph) -> dict[str, str]:
    """A top that is later overwritten in place needs memory of its own."""
    splits = (node for node in graph.nodes if node.type == "Split")
    pairs = ((top, node.bottoms[0]) for node in splits for top in node.tops)
    return {top.name: bottom.name for top, bottom in pairs if graph.blobs.get(top.name) == (top, top)}
