"""An assembled net: layers, the values that flow between them, and the weights that they call for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from caffe_core.errors import Place
from caffe_core.fillers import Fill, Filler
from caffe_core.formats.definition import LayerDefinition
from caffe_core.layer import Layer, Phase
from caffe_core.params import Params
from caffe_core.shapes import Shape


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """Something computed once per pass. A blob that layers work on in place is several values of one name."""

    name: str


@dataclass(frozen=True)
class WeightUse:
    """One of a layer's weights. Layers that share a weight have the same `value`."""

    value: Value
    shape: Shape
    frozen: bool
    """The layer passes it no gradient, unless the net says `force_backward`."""


@dataclass(frozen=True)
class WeightSpec:
    """A weight as its owner, the first layer to use it, declares it."""

    shape: Shape
    place: Place
    filler: Filler
    fill: Fill
    learned: bool
    fixed: bool
    """The prototxt itself gives the final values, so a weights file may lack them."""
    lr_mult: float
    decay_mult: float


@dataclass(frozen=True, eq=False)
class Node:
    """A layer in its place in the net."""

    definition: LayerDefinition
    layer: Layer[Params]
    bottoms: tuple[Value, ...]
    """For a layer whose tops the caller supplies, what the caller supplies."""
    tops: tuple[Value, ...]
    weights: tuple[WeightUse, ...]
    loss_weights: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.definition.fields.name

    @property
    def type(self) -> str:
        return self.layer.type_name

    @property
    def place(self) -> Place:
        return self.definition.place

    @property
    def repeatable(self) -> bool:
        """Whether the tops follow from the bottoms and weights alone."""
        return not (self.layer.stateful or self.layer.random)

    def __repr__(self) -> str:
        return f"<{self.type} {self.name!r}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """A net's structure. It holds no tensors, so it is cheap to make for any model."""

    name: str
    place: Place
    phase: Phase
    force_backward: bool
    nodes: tuple[Node, ...]
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    """The blobs that no layer reads, sorted by name."""
    blobs: Mapping[str, tuple[Value, Value]]
    """Each blob's first value, whose gradient is its `diff`, and its last, which is its `data`."""
    weights: Mapping[Value, WeightSpec]
    shapes: Mapping[Value, Shape]
    """Every value's shape when the inputs have the shapes that the prototxt declares."""
    faulty: frozenset[str] = frozenset()
    """The names of layers that could not be assembled, or follow one that could not. A `Net` has none."""

    @cached_property
    def losses(self) -> dict[Value, float]:
        """The values that count towards the loss, with their weights."""
        pairs = (pair for node in self.nodes for pair in zip(node.tops, node.loss_weights, strict=True))
        return {top: weight for top, weight in pairs if weight}
