"""Runs a core net on pycaffe's blobs: what the user wrote goes in before a pass, and what changed comes out after."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby, pairwise

import torch
from torch import Tensor

import caffe_core
from caffe.blob import Blob, Mirror
from caffe_core import Fed, Graph, InputError, Node, Shape, Value


class Activation(Blob):
    def __init__(self, shape: Shape) -> None:
        super().__init__(*shape)
        self.stores = self.values, self.gradient = Mirror(), Mirror()


@dataclass(frozen=True)
class _Traffic:
    """The blobs that some consecutive layers touch."""

    read: list[str]
    """From earlier layers, or from the user."""
    written: list[str]
    unread: list[str]
    """Their diffs are where a backward pass starts."""
    reached: list[str]
    """A backward pass replaces their diffs."""
    has_python: bool


class Passes:
    def __init__(self, net: caffe_core.Net) -> None:
        self.net, graph = net, net.graph
        self.blobs = {name: Activation(graph.shapes[last]) for name, (_, last) in graph.blobs.items()}
        for name, (_, last) in graph.blobs.items():
            if last in graph.losses:
                self.blobs[name].gradient.follow(partial(torch.full, graph.shapes[last], graph.losses[last]))
        self.batches: Iterator[Mapping[str, Tensor]] | None = None
        """For a MemoryData layer."""
        self._constants = {name: at for at, node in enumerate(graph.nodes) for name in _constant_tops(node)}
        for name, at in self._constants.items():
            self.blobs[name].values.follow(partial(_first_value, graph.nodes[at], name))
        self._traffic = lru_cache(64)(partial(_traffic, graph))
        self._shapes = lru_cache(64)(partial(_shapes, graph))
        self._has_run: set[int] = set()

    def forward(self, span: range) -> dict[str, Tensor]:
        """Gives the blobs that are written here and not read."""
        # Caffe fills a constant top only once, so programs feed their data through it.
        edited = {name: at for name, at in self._constants.items() if self.blobs[name].values.touched}
        cuts = sorted({span.start, span.stop, *(at + 1 for at in edited.values() if at in span)})
        results: dict[str, Tensor] = {}
        for piece in (range(*ends) for ends in pairwise(cuts)):
            results |= self._run(piece)
            changed = [name for name in self._traffic(piece).written if edited.get(name, -1) not in piece]
            self._follow(changed, results, whole=len(piece) == len(self.net.graph.nodes))
        return {name: top for name, top in results.items() if name in self._traffic(span).unread}

    def backward(self, span: range) -> None:
        for has_run, stretch in groupby(span, frozenset(self._has_run).__contains__):
            if not has_run:  # Caffe goes back through whatever the blobs hold
                positions = list(stretch)
                self._run(range(positions[0], positions[-1] + 1))
        traffic = self._traffic(span)
        for name in traffic.unread:
            # Autograd skips what no diff reaches, but a Python layer's backward is owed its call even so.
            if (blob := self.blobs[name]).gradient.touched or traffic.has_python:
                self.net.blobs[name].diff = blob.gradient.tensor(self.net.blobs[name].shape)
        self.net.between(span.start, span.stop - 1).backward()
        for name in traffic.reached:
            self.blobs[name].gradient.follow(partial(getattr, self.net.blobs[name], "diff"))

    def reshape(self) -> None:
        shapes = self._shapes(self._input_shapes())
        for name, (_, last) in self.net.graph.blobs.items():
            if last in shapes:
                self.blobs[name].reshape(*shapes[last])

    def _run(self, span: range) -> dict[str, Tensor]:
        inputs = {name: self.blobs[name].values.tensor(self.blobs[name].shape) for name in self._traffic(span).read}
        for node in self.net.graph.nodes[span.start : span.stop]:
            if node.type == "MemoryData":
                if self.batches is None:
                    raise InputError("it has no data yet; call set_input_arrays first", node.place)
                inputs |= next(self.batches)
        results = self.net.between(span.start, span.stop - 1).forward(**inputs)
        self._has_run.update(span)
        return results

    def _follow(self, names: list[str], results: Mapping[str, Tensor], *, whole: bool) -> None:
        """Asks the core for nothing yet: a blob that has been read stays out of later fusions."""
        graph = self.net.graph
        shapes = self._shapes(self._input_shapes()) if whole and not self.batches else {}
        for name in names:
            blob, source = self.blobs[name], self.net.blobs[name]
            if name in results:
                blob.reshape(*results[name].shape)
                blob.values.follow(results[name].detach)
            else:
                shape = shapes.get(graph.blobs[name][1])
                blob.find_shape = partial(getattr, source, "shape") if shape is None else partial(tuple, shape)
                blob.values.follow(partial(getattr, source, "data"))

    def _input_shapes(self) -> tuple[tuple[str, Shape], ...]:
        return tuple((name, self.blobs[name].find_shape()) for name in self.net.graph.inputs)


def _shapes(graph: Graph, inputs: tuple[tuple[str, Shape], ...]) -> dict[Value, Shape]:
    return caffe_core.shapes_for(graph, dict(inputs))


def _traffic(graph: Graph, span: range) -> _Traffic:
    nodes = graph.nodes[span.start : span.stop]
    tops = [top for node in nodes for top in node.tops if top.name in graph.blobs]
    bottoms = [bottom for node in nodes for bottom in node.bottoms]
    made, used = set(tops), set(bottoms)
    computed = (top for node in nodes if node.type != "Input" for top in node.tops if top in made)
    return _Traffic(
        read=list(dict.fromkeys(bottom.name for bottom in bottoms if bottom not in made)),
        written=list(dict.fromkeys(top.name for top in computed)),
        unread=[top.name for top in tops if top not in used],
        reached=list({each.name for node in nodes if not isinstance(node.layer, Fed) for each in node.bottoms}),
        has_python=any(node.type == "Python" for node in nodes),
    )


def _constant_tops(node: Node) -> list[str]:
    if node.type != "DummyData":
        return []
    kinds = [filler.type for filler in getattr(node.layer.params, "data_filler", ())] or ["constant"]
    return [top.name for index, top in enumerate(node.tops) if kinds[index % len(kinds)] == "constant"]


def _first_value(node: Node, name: str) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        return node.layer.forward()[[top.name for top in node.tops].index(name)]
