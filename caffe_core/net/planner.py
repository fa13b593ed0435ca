"""Makes a net's programs: one to infer, one for autograd to record, and one to replay."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property, lru_cache
from typing import Any

from torch import Tensor

from caffe_core.errors import ParameterError
from caffe_core.net.gradients import GradientFlow
from caffe_core.net.graph import Graph, Value
from caffe_core.net.infer import infer_shapes
from caffe_core.net.plan import Pass, Plan, Step, Target
from caffe_core.net.program import Program
from caffe_core.net.replay import Replay
from caffe_core.net.slices import in_slices, itemwise_nodes
from caffe_core.net.steps import (
    in_fp32_unless_half_is_accepted,
    plain_steps,
    visible_values,
    with_own_gradients,
    with_shape_checks,
)
from caffe_core.shapes import Shape

REMEMBERED_SIZES = 256


class Planner:
    def __init__(self, graph: Graph, flow: GradientFlow, target: Target) -> None:
        self.graph, self.flow, self.target = graph, flow, target
        self.inputs = tuple(graph.inputs.values())
        self.visible = visible_values(graph)
        self.replay = Replay(graph)
        # A closure over the graph alone, so that dropping a net frees it without waiting for the collector.
        self.check_shapes = lru_cache(REMEMBERED_SIZES)(lambda values, shapes: _check(graph, values, shapes))

    def inference(
        self,
        shapes: Sequence[Shape],
        frozen: Mapping[Value, Tensor],
        live: Mapping[Value, Tensor],
        wanted: Set[Value],
        passes: Iterable[Pass],
    ) -> Program:
        """Takes the inputs. Gives the `wanted` values, and what a replay needs."""
        if self.target.precision == "int8" and not self.target.ranges:
            raise ParameterError("int8 takes its ranges from typical inputs; call net.calibrate(samples) first")
        results = [*filter(wanted.__contains__, self.visible), *self.replay.kept]
        steps = self._rewritten(plain_steps(self.graph), passes, shapes, frozen, set(results))
        if self.target.dtype.itemsize == 2:
            steps = in_fp32_unless_half_is_accepted(steps)
        steps = with_shape_checks(self.replay.remembering(steps), self.graph, self.check_shapes)
        return Program(steps, self.inputs, results, {**live, **frozen})

    def for_batches(self, inference: Program) -> Program:
        """The same program, taking a large batch in slices."""
        graph = self.graph
        plain = Plan(
            plain_steps(graph), constants=inference.constants, shapes=graph.shapes, kept=set(), target=self.target
        )
        return in_slices(inference, itemwise_nodes(plain), graph.shapes)

    def recording(self, shapes: Sequence[Shape], passes: Iterable[Pass]) -> Program:
        """Takes the inputs and then the weights. Gives every visible value."""
        steps = with_own_gradients(self._differentiable(shapes, passes, self.visible.keys()), self.flow)
        return Program(steps, [*self.inputs, *self.graph.weights], self.visible, {})

    def functional(self, shapes: Sequence[Shape], passes: Iterable[Pass]) -> Program:
        """Takes the inputs and then the weights. Gives the outputs."""
        outputs = list(self.graph.outputs.values())
        return Program(
            self._differentiable(shapes, passes, set(outputs)), [*self.inputs, *self.graph.weights], outputs, {}
        )

    @cached_property
    def replaying(self) -> Program:
        """Takes the inputs, the weights and what a pass kept for it. Gives every top."""
        steps = with_own_gradients(self.replay.recalling(plain_steps(self.graph, self.flow)), self.flow)
        tops = [top for node in self.graph.nodes for top in node.tops]
        return Program(steps, [*self.inputs, *self.graph.weights, *self.replay.kept], tops, {})

    def _differentiable(self, shapes: Sequence[Shape], passes: Iterable[Pass], kept: Set[Value]) -> Iterable[Step]:
        allowed = [each for each in passes if each.differentiable]
        steps = self._rewritten(plain_steps(self.graph, self.flow), allowed, shapes, {}, kept)
        return with_shape_checks(steps, self.graph, self.check_shapes)

    def _rewritten(
        self,
        steps: Iterable[Step],
        passes: Iterable[Pass],
        input_shapes: Sequence[Shape],
        constants: Mapping[Value, Tensor],
        kept: Set[Value],
    ) -> Iterable[Step]:
        given = dict(zip(self.inputs, map(tuple, input_shapes), strict=True))
        shapes = self.graph.shapes
        if passes and any(shapes[value] != shape for value, shape in given.items()):
            shapes = {**shapes, **infer_shapes(self.graph, given)}
        plan = Plan(steps, constants=constants, shapes=shapes, kept=kept, target=self.target)
        for each in passes:
            each.rewrite(plan)
        return plan


def _check(graph: Graph, values: Sequence[Value], shapes: Sequence[Any]) -> None:
    given = dict(zip(values, map(tuple, shapes), strict=True))
    if any(graph.shapes[value] != shape for value, shape in given.items()):  # those were checked at assembly
        infer_shapes(graph, given)
