"""Lets a pass be run again with the same result, though its layers have state or draw random numbers."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from caffe_core.layer import Layer, Tops
from caffe_core.net.graph import Graph, Node, Value
from caffe_core.net.plan import Step
from caffe_core.net.steps import forward_of
from caffe_core.params import Params


@dataclass(frozen=True)
class Memento:
    """A layer as it was just before it ran."""

    layer: Layer[Params]
    written_weights: Mapping[int, Tensor]
    """By their position among the layer's weights."""
    random_state: Tensor | None


class Replay:
    """What a pass keeps of each layer that cannot simply be run again: a memento, or a data layer's tops."""

    def __init__(self, graph: Graph) -> None:
        unrepeatable = [node for node in graph.nodes if not node.repeatable]
        self._graph = graph
        self._mementos = {node: Value(node.name) for node in unrepeatable if node.bottoms and node.tops}
        self.kept = [*self._mementos.values(), *(top for node in unrepeatable if not node.bottoms for top in node.tops)]
        self.written = {value for node in unrepeatable for value in self._written_by(node).values()}
        """The weights that layers write to, which can be neither folded nor frozen."""

    def remembering(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            for node in filter(self._mementos.__contains__, step.nodes):
                written = self._written_by(node)
                remember = partial(_remember, node, tuple(written))
                yield Step(remember, tuple(written.values()), (self._mementos[node],))
            yield step

    def recalling(self, plain_steps: Iterable[Step]) -> Iterator[Step]:
        for step in plain_steps:
            if not step.nodes or step.nodes[0].repeatable:
                yield step
            elif memento := self._mementos.get(step.nodes[0]):
                recall = partial(_recall, len(step.nodes[0].bottoms))
                yield replace(step, run=recall, inputs=(memento, *step.inputs))
            elif step.outputs:
                yield replace(step, run=_same, inputs=step.outputs)

    def _written_by(self, node: Node) -> dict[int, Value]:
        unlearned = (pair for pair in enumerate(node.weights) if not self._graph.weights[pair[1].value].learned)
        return {index: use.value for index, use in unlearned if node.layer.stateful}


def _remember(node: Node, positions: tuple[int, ...], *written: Tensor) -> tuple[Memento]:
    layer = node.layer
    weights = {at: weight.view(node.weights[at].shape).clone() for at, weight in zip(positions, written, strict=True)}
    random_state = _generator(layer.context.device).get_state() if layer.random else None
    return (Memento(copy.copy(layer), weights, random_state),)


def _recall(bottoms: int, memento: Memento, *inputs: Tensor) -> Tops:
    layer, arguments = copy.copy(memento.layer), list(inputs)
    for position, weight in memento.written_weights.items():
        arguments[bottoms + position] = weight.clone()
    if memento.random_state is None:
        return layer.forward(*arguments)
    generator = _generator(layer.context.device)
    present = generator.get_state()
    generator.set_state(memento.random_state)
    try:
        return forward_of(layer)(*arguments)
    finally:
        generator.set_state(present)


def _same(*tops: Tensor) -> Tops:
    return tops


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
