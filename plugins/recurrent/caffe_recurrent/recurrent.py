"""What LSTM and RNN share: their bottoms, their state, and stacking in layers and directions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import (
    Filler,
    InputError,
    Layer,
    Params,
    Pass,
    Plan,
    Shape,
    ShapeError,
    Stage,
    Weight,
    WiringError,
    between,
    quote_all,
)
from caffe_recurrent.scan import Packed, Scan, State


class RecurrentParams(Params):
    num_output: int = Field(gt=0, description="H, the size of the state and of each direction's output.")
    weight_filler: Filler | None = Field(None, description="For every matrix. Constant 0 if not given.")
    bias_filler: Filler | None = Field(None, description="For every bias. Constant 0 if not given.")
    expose_hidden: bool = Field(False, description="Take the first state as bottoms and give the last as tops.")
    debug_info: bool = Field(False, description="Accepted, and has no effect: there is no unrolled net.")
    num_layers: int = Field(1, gt=0, le=1000, description="MyCaffe: how many such layers to stack.")
    bidirectional: bool = Field(False, description="MyCaffe: also run backwards, and join the two outputs.")
    dropout_ratio: float = Field(0, ge=0, lt=1, description="MyCaffe: dropout between stacked layers, in training.")
    batch_first: bool = Field(False, description="MyCaffe: x, cont and the output start with (N, T), not (T, N).")
    dropout_seed: int = Field(0, description="MyCaffe. Accepted, and has no effect: use torch.manual_seed.")
    engine: Literal["DEFAULT", "CAFFE", "CUDNN"] = Field("DEFAULT", description="MyCaffe. Accepted, and has no effect.")


class Recurrent(Layer[RecurrentParams]):
    """A grid of scans, `num_layers` deep and one or two directions wide, each with weights and a state of its own."""

    bottoms = between(2, 5)
    tops = between(1, 3)
    state_names: ClassVar[tuple[str, ...]]
    gates: ClassVar[int]

    state: State | None = None
    """What the last call left for the next, each part (layers · directions, N, H). None stands for zeros."""

    def output_weights(self) -> list[Weight]:
        """The blobs that each scan has after Wh."""
        return []

    def run(self, scan: Scan, *output_weights: Tensor) -> tuple[Tensor, State]:
        """A scan's output, and its last state."""
        raise NotImplementedError

    def setup(self) -> None:
        params, context = self.params, self.context
        exposed = self.state_names if params.expose_hidden else ()
        self.directions = 2 if params.bidirectional else 1
        self.has_static = context.bottoms == 3 + len(exposed)
        self.stateful = not params.expose_hidden
        self.random = context.training and params.num_layers > 1 and params.dropout_ratio > 0
        if context.bottoms - len(exposed) not in (2, 3) or context.tops != 1 + len(exposed):
            bottoms = ", ".join(["x", "cont", "optionally static", *(f"{name}0" for name in exposed)])
            tops = ", ".join(["output", *(f"{name}T" for name in exposed)])
            raise WiringError(
                f"{'with' if exposed else 'without'} expose_hidden it takes the bottoms ({bottoms}) and the tops "
                f"({tops}), but has {context.bottoms} bottom(s) and {context.tops} top(s)"
            )

    def reshape(self, x: Shape, cont: Shape, *others: Shape) -> list[Shape]:
        params = self.params
        axes = "streams, steps" if params.batch_first else "steps, streams"
        if len(x) < 2:
            raise ShapeError(f"needs a first bottom of shape ({axes}, ...), not {x}")
        if cont != x[:2]:
            raise ShapeError(f"cont, the second bottom, must have shape ({axes}) = {x[:2]}, not {cont}")
        streams = x[0 if params.batch_first else 1]
        if self.has_static and others[0][:1] != (streams,):
            raise ShapeError(f"the static input must have a row for each of {streams} streams, not shape {others[0]}")
        states = others[self.has_static :]
        for name, shape in zip(self.state_names, states, strict=False):
            if shape != self._state_shape(streams):
                raise ShapeError(f"{name}0 must have shape {self._state_shape(streams)}, not {shape}")
        return [(*x[:2], self.directions * params.num_output), *states]

    def weights(self, x: Shape, cont: Shape, *others: Shape) -> list[Weight]:
        params, weights = self.params, []
        rows, filler = self.gates * params.num_output, params.weight_filler
        for depth in range(params.num_layers):
            width = self.directions * params.num_output if depth else math.prod(x[2:])
            own = [Weight((rows, width), filler), Weight((rows,), params.bias_filler)]
            if self.has_static and not depth:
                own.append(Weight((rows, math.prod(others[0][1:])), filler))
            weights += [*own, Weight((rows, params.num_output), filler), *self.output_weights()] * self.directions
        return weights

    def multiply_adds(self, x: Shape, *others: Shape) -> int:
        matrices = sum(math.prod(each.shape) for each in self.weights(x, *others) if len(each.shape) == 2)
        if not self.has_static:
            return x[0] * x[1] * matrices
        once = self.directions * self.gates * self.params.num_output * math.prod(others[1][1:])
        return x[0] * x[1] * (matrices - once) + others[1][0] * once

    def forward(self, x: Tensor, cont: Tensor, *others: Tensor, packed: Sequence[Packed] = ()) -> list[Tensor]:
        """`packed` is where each scan may keep forms of its weights, in a plan that has them as constants."""
        params, rest = self.params, iter(others)
        x, cont = _flattened(x, 2), cont.detach()
        if params.batch_first:
            x, cont = x.transpose(0, 1), cont.T
        static = _flattened(next(rest), 1) if self.has_static else None
        first = tuple(next(rest) for _ in self.state_names) if params.expose_hidden else self._carried(x)
        top, last = self._run_grid(x, cont, static, first, rest, iter(packed))
        if params.batch_first:
            top = top.transpose(0, 1)
        if params.expose_hidden:
            return [top, *last]
        self.state = tuple(each.detach() for each in last)
        return [top]

    def get_state(self) -> dict[str, Tensor | int | float]:
        return dict(zip(self.state_names, self.state or (), strict=False))

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        """An empty mapping starts every stream afresh."""
        parts = [state[name] for name in self.state_names if name in state]
        if state and len(parts) != len(self.state_names):
            raise InputError(f"its state is {quote_all(self.state_names)}, not {quote_all(state)}", self.context.place)
        self.state = tuple(torch.as_tensor(part).detach().clone() for part in parts) or None

    def _run_grid(
        self,
        x: Tensor,
        cont: Tensor,
        static: Tensor | None,
        first: State,
        weights: Iterator[Tensor],
        packed: Iterator[Packed],
    ) -> tuple[Tensor, State]:
        firsts, lasts = zip(*first, strict=True), []
        for depth in range(self.params.num_layers):
            if depth:
                x, static = functional.dropout(x, self.params.dropout_ratio, self.context.training), None
            outputs = []
            for run in (self.run, self._run_backwards)[: self.directions]:
                wx, bias = next(weights), next(weights)
                ws, wh = None if static is None else next(weights), next(weights)
                scan = Scan(x, cont, static, next(firsts), wx, bias, ws, wh, next(packed, None))
                output, last = run(scan, *(next(weights) for _ in self.output_weights()))
                outputs.append(output)
                lasts.append(last)
            x = torch.cat(outputs, dim=2) if self.params.bidirectional else outputs[0]
        return x, tuple(map(torch.stack, zip(*lasts, strict=True)))

    def _run_backwards(self, scan: Scan, *output_weights: Tensor) -> tuple[Tensor, State]:
        # The last call saw what precedes these steps, not what follows them.
        state = tuple(map(torch.zeros_like, scan.state)) if self.stateful else scan.state
        # cont[t] joins step t to the one before it, so going back it applies a step later.
        mirrored = replace(scan, x=scan.x.flip(0), cont=scan.cont.flip(0).roll(1, 0), state=state)
        output, last = self.run(mirrored, *output_weights)
        return output.flip(0), last

    def _carried(self, x: Tensor) -> State:
        shape = self._state_shape(x.shape[1])
        if self.state is None or self.state[0].shape != shape:
            return (x.new_zeros(shape),) * len(self.state_names)
        return tuple(each.to(x) for each in self.state)

    def _state_shape(self, streams: int) -> Shape:
        return (self.params.num_layers * self.directions, streams, self.params.num_output)


def _flattened(blob: Tensor, kept_axes: int) -> Tensor:
    return blob.reshape(*blob.shape[:kept_axes], math.prod(blob.shape[kept_axes:]))


def _keep_packed_weights(plan: Plan) -> None:
    for step, layer in plan.steps_of(Recurrent):
        if plan.weights(step) is not None:
            packed: list[Packed] = [{} for _ in range(layer.params.num_layers * layer.directions)]
            plan.fuse([step], partial(layer.forward, packed=packed), step.inputs)


KEEP_PACKED_WEIGHTS = Pass(_keep_packed_weights, Stage.LOWER)
