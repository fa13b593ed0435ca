"""The plain plan, and the steps that the core adds to any plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from caffe_core.layer import Layer, Tops, as_tuple
from caffe_core.net.gradients import GradientFlow
from caffe_core.net.graph import Graph, Value
from caffe_core.net.plan import Pass, Plan, Stage, Step
from caffe_core.params import Params
from caffe_core.shapes import Shape
from caffe_core.traits import Identity

ShapeCheck = Callable[[tuple[Value, ...], tuple[Shape, ...]], object]


def plain_steps(graph: Graph, flow: GradientFlow | None = None) -> Iterator[Step]:
    """A step for each layer. Given `flow`, gradients are cut off where Caffe would pass none."""
    for node in graph.nodes:
        inputs = [*node.bottoms, *(use.value for use in node.weights)]
        for index, value in enumerate(inputs):
            if flow and value in flow.differentiable and not flow.passed_to[node][index]:
                inputs[index] = Value(value.name)
                yield Step(Tensor.detach, (value,), (inputs[index],))
        for index, use in enumerate(node.weights, len(node.bottoms)):
            if use.shape != graph.weights[use.value].shape:
                owned, inputs[index] = inputs[index], Value(use.value.name)
                yield Step(methodcaller("view", use.shape), (owned,), (inputs[index],))
        yield Step(forward_of(node.layer), tuple(inputs), node.tops, (node,), node.layer, node.layer.accepts_half)


def forward_of(layer: Layer[Params]) -> Callable[..., Tops]:
    """torch deals out random numbers in memory order, so a random layer gets one layout whatever the plan."""
    return partial(_contiguously, layer.forward) if layer.random else layer.forward


def _contiguously(forward: Callable[..., Tops], *inputs: Tensor) -> Tops:
    return forward(*(tensor.contiguous() for tensor in inputs))


def _skip_identities(plan: Plan) -> None:
    sources = {}
    for step in plan:
        if isinstance(plan.trait(step), Identity):
            bottoms = step.inputs[: len(step.nodes[0].bottoms)]
            sources[step] = bottoms * (len(step.outputs) // len(bottoms))
    plan.bypass(sources)


SKIP_IDENTITIES = Pass(_skip_identities, Stage.SIMPLIFY)


def with_shape_checks(steps: Iterable[Step], graph: Graph, check: ShapeCheck) -> Iterator[Step]:
    """Checks the layers after a data-dependent one as soon as the shapes of its tops are known."""
    known = tuple(graph.inputs.values())
    for step in steps:
        yield step
        if any(node.layer.data_dependent for node in step.nodes):
            known += step.outputs
            yield Step(partial(_check_shapes, check, known), known, (), accepts_half=True)


def _check_shapes(check: ShapeCheck, values: tuple[Value, ...], *tensors: Tensor) -> tuple[()]:
    check(values, tuple(tensor.shape for tensor in tensors))
    return ()


def in_fp32_unless_half_is_accepted(steps: Iterable[Step]) -> Iterator[Step]:
    """16 bits cannot hold an index or a coordinate, so a layer gets them only if it says that it can cope."""
    maybe_half: set[Value] = set()
    for step in steps:
        if step.accepts_half and (step.layer is None or not maybe_half.isdisjoint(step.inputs)):
            maybe_half.update(step.outputs)
        elif not maybe_half.isdisjoint(step.inputs):
            step = replace(step, run=partial(_in_fp32, step.run))
        yield step


def _in_fp32(run: Callable[..., Any], *inputs: Tensor) -> Any:
    return run(*map(Tensor.float, inputs))


def with_own_gradients(steps: Iterable[Step], flow: GradientFlow) -> Iterator[Step]:
    """Lets autograd tell every top from every other value, so that each blob gets its own diff."""
    for step in steps:
        yield replace(step, run=partial(_distinct_tops, step.run, flow.forced)) if step.nodes else step


def _distinct_tops(run: Callable[..., Any], forced: bool, *inputs: Any) -> Sequence[Tensor]:
    seen, tops = set(map(id, inputs)), []
    for top in as_tuple(run(*inputs)):
        if forced and not top.requires_grad and torch.is_grad_enabled():
            top = top.detach().requires_grad_()
        tops.append(top.view_as(top) if id(top) in seen else top)
        seen.add(id(top))
    return tops


def visible_values(graph: Graph) -> Mapping[Value, None]:
    """Every value that a user can ask for, in order."""
    return dict.fromkeys([*(value for ends in graph.blobs.values() for value in ends), *graph.losses])
