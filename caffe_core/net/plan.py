"""The list of steps that a net runs, and the means by which passes rewrite it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, TypeVar

import torch
from torch import Tensor

from caffe_core.layer import Layer
from caffe_core.net.graph import Node, Value
from caffe_core.params import Params
from caffe_core.shapes import Shape
from caffe_core.traits import Trait

L = TypeVar("L", bound=Layer[Params])


@dataclass(frozen=True, eq=False)
class Step:
    """`outputs = run(*inputs)`, where `run` returns a tensor or a sequence and changes no input."""

    run: Callable[..., Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...] = ()
    """The layers that the step stands for. Errors name the first."""
    layer: Layer[Params] | None = None
    """Set while the step is just this layer's `forward`, on its bottoms and then its weights."""
    accepts_half: bool = False


class Stage(IntEnum):
    """When a pass runs."""

    SIMPLIFY = 1
    """Removes steps."""
    FUSE = 2
    """Makes one step of several."""
    QUANTISE = 3
    """Moves steps to 8 bits."""
    LOWER = 4
    """Gives what is left a faster kernel."""


@dataclass(frozen=True)
class Pass:
    """A function that rewrites a plan in place, without changing what it computes."""

    rewrite: Callable[[Plan], None]
    stage: Stage
    differentiable: bool = False
    """Autograd can follow the steps that it makes, so it applies in the train phase too."""

    @property
    def name(self) -> str:
        return f"{self.rewrite.__module__}.{self.rewrite.__qualname__}"


@dataclass(frozen=True)
class Target:
    """What a plan will run on."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"
    ranges: Mapping[Value, tuple[float, float]] = field(default_factory=dict, compare=False)
    """The least and greatest that each value was on the user's samples, if there were any."""

    @property
    def rounds(self) -> bool:
        """Whether the precision is one that only passes can give."""
        return self.precision in ("fp16", "bf16", "int8")

    @property
    def dtype(self) -> torch.dtype:
        """The type in which matrix products are to be done."""
        return {"fp16": torch.float16, "bf16": torch.bfloat16}.get(self.precision, torch.float32)


class Plan:
    """Steps in running order. Iterating over a plan while rewriting it is safe, and skips what was fused away."""

    def __init__(
        self,
        steps: Iterable[Step],
        *,
        constants: Mapping[Value, Tensor],
        shapes: Mapping[Value, Shape],
        kept: Set[Value],
        target: Target,
    ) -> None:
        self.constants = constants
        """The weights that a pass may fold and pack, but not change. When one is edited the plan is made anew."""
        self.shapes = shapes
        """Shapes at the first call. Later calls may differ in any size, but not in the number of axes."""
        self.kept = kept
        """The values that must come out of the plan."""
        self.target = target
        self._steps: list[Step | None] = []
        self._positions: dict[Step, int] = {}
        self._readers: dict[Value, dict[Step, None]] = defaultdict(dict)
        self._writers: dict[Value, Step] = {}
        for step in steps:
            self._steps.append(None)
            self._put(step, len(self._steps) - 1)

    def __iter__(self) -> Iterator[Step]:
        return filter(None, self._steps)

    def steps_of(self, layer_class: type[L]) -> Iterator[tuple[Step, L]]:
        """The steps that are still this class's own `forward`, with their layers."""
        for step in self:
            if isinstance(step.layer, layer_class) and type(step.layer).forward is layer_class.forward:
                yield step, step.layer

    def readers(self, value: Value) -> list[Step]:
        return list(self._readers[value])

    def writer(self, value: Value) -> Step | None:
        return self._writers.get(value)

    def next_step(self, step: Step) -> Step | None:
        """The step that alone needs this one's only output, and so may be fused with it."""
        if len(step.outputs) != 1 or step.outputs[0] in self.kept or len(self._readers[step.outputs[0]]) != 1:
            return None
        (reader,) = self._readers[step.outputs[0]]
        return reader if reader.inputs.count(step.outputs[0]) == 1 else None

    def weights(self, step: Step) -> list[Tensor] | None:
        """The weights of a layer's step, if all are constants."""
        values = step.inputs[len(step.nodes[0].bottoms) :]
        return [self.constants[value] for value in values] if all(map(self.constants.__contains__, values)) else None

    def trait(self, step: Step | None) -> Trait | None:
        """The simple operation that a layer's step equals, if any."""
        if step is None or step.layer is None or not step.nodes[0].repeatable or not step.nodes[0].bottoms:
            return None
        weights = self.weights(step)
        return None if weights is None else step.layer.trait(len(self.shapes[step.nodes[0].bottoms[0]]), *weights)

    def fuse(
        self,
        steps: Sequence[Step],
        run: Callable[..., Any],
        inputs: Sequence[Value],
        *,
        outputs: Sequence[Value] | None = None,
        accepts_half: bool = False,
    ) -> Step:
        """Replaces steps by one in the last one's position, by default with the last one's outputs."""
        nodes = tuple(node for step in steps for node in step.nodes)
        fused = Step(run, tuple(inputs), tuple(outputs or steps[-1].outputs), nodes, accepts_half=accepts_half)
        positions = [self._take(step) for step in steps]
        self._put(fused, positions[-1])
        return fused

    def bypass(self, sources: Mapping[Step, Sequence[Value]]) -> None:
        """Has the readers of each step's outputs read its sources instead. A step goes unless an output is kept.

        The steps come together and in running order, so that a reader of many is rewritten only once.
        """
        origins: dict[Value, Value] = {}
        for step, values in sources.items():
            origins.update(zip(step.outputs, [origins.get(value, value) for value in values], strict=True))
            if self.kept.isdisjoint(step.outputs):
                self._take(step)
        for reader in dict.fromkeys(reader for output in origins for reader in self._readers[output]):
            inputs = tuple(origins.get(value, value) for value in reader.inputs)
            self._put(replace(reader, inputs=inputs), self._take(reader))

    def _put(self, step: Step, position: int) -> None:
        self._steps[position], self._positions[step] = step, position
        for value in step.inputs:
            self._readers[value][step] = None
        self._writers.update(dict.fromkeys(step.outputs, step))

    def _take(self, step: Step) -> int:
        position = self._positions.pop(step)
        self._steps[position] = None
        for value in step.inputs:
            self._readers[value].pop(step, None)
        for value in step.outputs:
            del self._writers[value]
        return position
