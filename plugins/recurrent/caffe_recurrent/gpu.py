"""An LSTM scan on a GPU with any `cont`: one Triton kernel a step, and all the steps replayed as one CUDA graph.

Unlike cuDNN's kernel it need not know where the resets are, so nothing waits for the device.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from caffe_core import Graphed
from caffe_recurrent.scan import Scan, State

Steps = Callable[[Sequence[Tensor]], Sequence[Tensor]]

# What one block of threads takes on.
_STREAMS, _UNITS, _UNITS_BACK = 16, 8, 16


def lstm(scan: Scan) -> tuple[Tensor, State]:
    inputs = (scan.drive(), scan.cont, *scan.state, scan.wh)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        outputs, c = _Recurrence.apply(*inputs)  # type: ignore[no-untyped-call]
    else:
        outputs, c = _replayed(_infer, scan.x.device)(inputs)
    return outputs, (outputs[-1], c)


@cache
def _replayed(steps: Steps, device: torch.device) -> Steps:
    return Graphed(steps, device) if device.type == "cuda" else steps


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drive: Tensor, cont: Tensor, h: Tensor, c: Tensor, wh: Tensor) -> tuple[Tensor, Tensor]:
        hs, cs, gates = _replayed(_forward, h.device)([each.detach() for each in (drive, cont, h, c, wh)])
        ctx.save_for_backward(cont, hs, cs, gates, wh)
        return hs[1:], cs[-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outputs_diff: Tensor, c_diff: Tensor) -> tuple[Tensor | None, ...]:
        cont, hs, cs, gates, wh = ctx.saved_tensors
        diffs, c_diff = _replayed(_backward, wh.device)([outputs_diff, c_diff, cont, cs, gates, wh.detach()])
        carried = cont[..., None]
        h_diff = carried[0] * (diffs[0] @ wh) if ctx.needs_input_grad[2] else None
        wh_diff = diffs.flatten(0, 1).T @ (carried * hs[:-1]).flatten(0, 1) if ctx.needs_input_grad[4] else None
        return diffs, None, h_diff, c_diff, wh_diff


def _infer(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    hs, cs, _ = _forward(inputs)
    return hs[1:], cs[-1]


def _forward(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """From the drive, cont, the first h and c, and Wh: every h and c, the first included, and the gates' values."""
    drive, cont, h, c, wh = (tensor.contiguous() for tensor in inputs)
    (hs, cs), gates = h.new_empty(2, len(drive) + 1, *h.shape), drive.new_empty(drive.shape)
    hs[0], cs[0] = h, c
    streams, size = h.shape
    launch = _step[(math.ceil(size / _UNITS), math.ceil(streams / _STREAMS))]
    for time in range(len(drive)):
        launch(drive, cont, wh, hs, cs, gates, time, streams, size, _STREAMS, _UNITS, 64)
    return hs, cs, gates


def _backward(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The gradients of every step's sum, and of the first c."""
    outputs_diff, c_diff, cont, cs, gates = (tensor.contiguous() for tensor in inputs[:5])
    wh_by_unit, c_diff, diffs = inputs[5].T.contiguous(), c_diff.clone(), torch.empty_like(gates)
    steps, streams, size = outputs_diff.shape
    launch = _step_back[(math.ceil(size / _UNITS_BACK), math.ceil(streams / _STREAMS))]
    for time in reversed(range(steps)):
        launch(
            outputs_diff,
            cont,
            wh_by_unit,
            cs,
            gates,
            diffs,
            c_diff,
            time,
            steps,
            streams,
            size,
            _STREAMS,
            _UNITS_BACK,
            32,
        )
    return diffs, c_diff


@triton.jit
def _tanh(values: tl.tensor) -> tl.tensor:
    # Near zero the exponential form cancels, and the series is exact to fp32.
    squares = values * values
    series = values * (1 + squares * (-1 / 3 + squares * (2 / 15 - squares * (17 / 315))))
    return tl.where(squares < 0.04, series, 2 * tl.sigmoid(2 * values) - 1)


@triton.jit(do_not_specialize=["time", "streams"])
def _step(
    drive: tl.tensor,
    cont: tl.tensor,
    wh: tl.tensor,
    hs: tl.tensor,
    cs: tl.tensor,
    gates: tl.tensor,
    time: int,
    streams: int,
    size: int,
    STREAMS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """All four gates of UNITS units, for STREAMS streams."""
    stream = tl.program_id(1) * STREAMS + tl.arange(0, STREAMS)[:, None]
    now, flowing = time * streams + stream, stream < streams
    column = tl.arange(0, 4 * UNITS)[None, :]
    gate_unit = tl.program_id(0) * UNITS + column // 4
    row = column % 4 * size + gate_unit
    total = tl.zeros((STREAMS, 4 * UNITS), tl.float32)
    for part in range(tl.cdiv(size, DEPTH)):
        term = part * DEPTH + tl.arange(0, DEPTH)
        state = tl.load(hs + now * size + term[None, :], flowing & (term < size)[None, :], 0.0)
        weights = tl.load(wh + row * size + term[:, None], (gate_unit < size) & (term < size)[:, None], 0.0)
        total = tl.dot(state, weights, total, input_precision="tf32x3")

    carried = tl.load(cont + now, flowing, 0.0)
    total = carried * total + tl.load(drive + now * 4 * size + row, flowing & (gate_unit < size), 0.0)
    opened = tl.where(column % 4 == 3, _tanh(total), tl.sigmoid(total))
    tl.store(gates + now * 4 * size + row, opened, flowing & (gate_unit < size))
    input_and_output, forget_and_cell = tl.split(tl.reshape(opened, (STREAMS, UNITS, 2, 2)))
    i, o = tl.split(input_and_output)
    f, g = tl.split(forget_and_cell)
    unit = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :]
    present = flowing & (unit < size)
    c = carried * f * tl.load(cs + now * size + unit, present, 0.0) + i * g
    tl.store(cs + (now + streams) * size + unit, c, present)
    tl.store(hs + (now + streams) * size + unit, o * _tanh(c), present)


@triton.jit(do_not_specialize=["time", "steps", "streams"])
def _step_back(
    outputs_diff: tl.tensor,
    cont: tl.tensor,
    wh_by_unit: tl.tensor,
    cs: tl.tensor,
    gates: tl.tensor,
    diffs: tl.tensor,
    c_diff: tl.tensor,
    time: int,
    steps: int,
    streams: int,
    size: int,
    STREAMS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """From the next step's `diffs`, this one's. `c_diff` is taken back a step in place."""
    stream = tl.program_id(1) * STREAMS + tl.arange(0, STREAMS)[:, None]
    unit = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :]
    now = time * streams + stream
    followed = (stream < streams) & (now + streams < steps * streams)
    gate = tl.arange(0, 4)[:, None, None] * size  # one warp for each
    totals = tl.zeros((4, STREAMS, UNITS), tl.float32)
    for part in range(tl.cdiv(size, DEPTH)):
        term = part * DEPTH + tl.arange(0, DEPTH)
        later = (now + streams) * 4 * size + term[None, :]
        sums = tl.load(diffs + gate + later[None], (followed & (term < size)[None, :])[None], 0.0)
        places = unit * 4 * size + term[:, None]
        weights = tl.load(wh_by_unit + gate + places[None], ((unit < size) & (term < size)[:, None])[None], 0.0)
        totals = tl.dot(sums, weights, totals, input_precision="tf32x3")

    present, own = (stream < streams) & (unit < size), now * 4 * size + unit
    h_diff = tl.load(outputs_diff + now * size + unit, present, 0.0)
    h_diff += tl.load(cont + now + streams, followed, 0.0) * tl.sum(totals, 0)
    i, f = tl.load(gates + own, present, 0.0), tl.load(gates + own + size, present, 0.0)
    o, g = tl.load(gates + own + 2 * size, present, 0.0), tl.load(gates + own + 3 * size, present, 0.0)
    carried = tl.load(cont + now, stream < streams, 0.0)
    before = carried * tl.load(cs + now * size + unit, present, 0.0)
    squashed = _tanh(tl.load(cs + (now + streams) * size + unit, present, 0.0))
    diff = tl.load(c_diff + stream * size + unit, present, 0.0) + h_diff * o * (1 - squashed * squashed)
    tl.store(diffs + own, diff * g * i * (1 - i), present)
    tl.store(diffs + own + size, diff * before * f * (1 - f), present)
    tl.store(diffs + own + 2 * size, h_diff * squashed * o * (1 - o), present)
    tl.store(diffs + own + 3 * size, diff * i * (1 - g * g), present)
    tl.store(c_diff + stream * size + unit, diff * carried * f, present)
