"""Runs a core net on pycaffe's blobs: what the user wrote goes in before a pass, and what changed comes out after."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby, pairwise
from typing import Any

import torch
from torch import Tensor

import caffe_core
from caffe.activations import Activations
from caffe_core import Fed, InputError, Node, Span

Callback = Callable[[int], object]


@dataclass
class Callbacks:
    """Of one direction. Each takes a layer's position."""

    before: list[Callback] = field(default_factory=list)
    after: list[Callback] = field(default_factory=list)

    def spans(self, positions: range, *, backwards: bool = False) -> Iterator[range]:
        """All the layers at once, unless there are callbacks to call between them."""
        if not self.before and not self.after:
            yield from filter(None, [positions])
            return
        for position in reversed(positions) if backwards else positions:
            for callback in self.before:
                callback(position)
            yield range(position, position + 1)
            for callback in self.after:
                callback(position)


@dataclass(frozen=True)
class _Stretch:
    """Some consecutive layers, and the blobs that they touch."""

    layers: Span
    read: list[str]
    """From earlier layers, or from the user."""
    written: list[str]
    unread: list[str]
    """Their diffs are where a backward pass starts."""
    reached: list[str]
    """A backward pass replaces their diffs."""
    memory_layers: list[Node]
    has_python: bool


class Passes:
    def __init__(self, net: caffe_core.Net) -> None:
        self.net, self.blobs, self.whole = net, Activations(net), range(len(net.graph.nodes))
        self.around_forward, self.around_backward = Callbacks(), Callbacks()
        self.batches: deque[Mapping[str, Tensor]] = deque()
        """For a MemoryData layer, which goes round them."""
        self._constants = {name: at for at, node in enumerate(net.graph.nodes) for name in _constant_tops(node)}
        for name, at in self._constants.items():
            self.blobs[name].values.follow(partial(_first_value, net.graph.nodes[at], name))
        self._runs: set[range] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the core's net has run no pass."""
        return {name: value for name, value in vars(self).items() if name != "_stretch"} | {"_runs": set()}

    def forward(self, positions: range) -> dict[str, Tensor]:
        """Gives those of the net's outputs that these layers write."""
        results: dict[str, Tensor] = {}
        for span in self.around_forward.spans(positions):
            # Caffe fills a constant top only once, so programs feed their data through it.
            edited = {
                name: at for name, at in self._constants.items() if at in span and self.blobs[name].values.touched
            }
            cuts = sorted({span.start, span.stop, *(at + 1 for at in edited.values())})
            for start, stop in pairwise(cuts):
                results |= self._run(piece := range(start, stop))
                written = self._stretch(piece).written
                changed = [name for name in written if edited.get(name, -1) not in piece] if edited else written
                self.blobs.follow(changed, results, shaped_by_inputs=piece == self.whole and not self.batches)
        return {name: results[name] for name in self.net.graph.outputs if name in results}

    def backward(self, positions: range) -> None:
        for span in self.around_backward.spans(positions, backwards=True):
            self._run_what_has_not(span)  # Caffe goes back through whatever the blobs hold
            stretch, inner = self._stretch(span), self.net.blobs
            for name in stretch.unread:
                # Autograd skips what no diff reaches, but a Python layer's backward is owed its call even so.
                if (gradient := self.blobs[name].gradient).touched or stretch.has_python:
                    inner[name].diff = gradient.tensor(inner[name].shape)
            stretch.layers.backward()
            for name in stretch.reached:
                self.blobs[name].gradient.follow(partial(getattr, inner[name], "diff"))

    @cached_property
    def _stretch(self) -> Callable[[range], _Stretch]:
        return lru_cache(64)(partial(_stretch, self.net))

    def _run(self, span: range) -> dict[str, Tensor]:
        stretch = self._stretch(span)
        inputs = {name: self.blobs[name].tensor() for name in stretch.read}
        for node in stretch.memory_layers:
            if not self.batches:
                raise InputError("it has no data yet; call set_input_arrays first", node.place)
            inputs |= self.batches[0]
            self.batches.rotate(-1)
        results = stretch.layers.forward(**inputs)
        self._runs.add(span)
        return results

    def _run_what_has_not(self, span: range) -> None:
        if self.whole not in self._runs:
            for has_run, group in groupby(span, {at for run in self._runs for at in run}.__contains__):
                if not has_run:
                    positions = list(group)
                    self._run(range(positions[0], positions[-1] + 1))


def _stretch(net: caffe_core.Net, span: range) -> _Stretch:
    nodes = net.graph.nodes[span.start : span.stop]
    tops = [top for node in nodes for top in node.tops if top.name in net.graph.blobs]
    bottoms = [bottom for node in nodes for bottom in node.bottoms]
    made, used = set(tops), set(bottoms)
    computed = (top for node in nodes if node.type != "Input" for top in node.tops if top in made)
    return _Stretch(
        layers=net.between(span.start, span.stop - 1),
        read=list(dict.fromkeys(bottom.name for bottom in bottoms if bottom not in made)),
        written=list(dict.fromkeys(top.name for top in computed)),
        unread=[top.name for top in tops if top not in used],
        reached=list({each.name for node in nodes if not isinstance(node.layer, Fed) for each in node.bottoms}),
        memory_layers=[node for node in nodes if node.type == "MemoryData"],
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
