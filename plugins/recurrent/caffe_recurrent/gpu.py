"""An LSTM scan on a GPU with any `cont`: one Triton kernel a step, and all the steps replayed as one CUDA graph.

Unlike cuDNN's kernel it need not know where the resets are, so nothing waits for the device. It has no backward.
"""

import math
from collections.abc import Sequence
from functools import partial

import triton
import triton.language as tl
from torch import Tensor

from caffe_core import Graphed
from caffe_recurrent.scan import Scan, State


def lstm(scan: Scan) -> tuple[Tensor, State]:
    outputs, c = scan.once(_graphed)([scan.drive(), scan.cont, *scan.state])
    return outputs, (outputs[-1], c)


def _graphed(scan: Scan) -> Graphed[Sequence[Tensor]]:
    return Graphed(partial(steps, scan.wh.contiguous()), scan.x.device)


def steps(wh: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """From the drive, cont and the first h and c, every h and the last c."""
    drive, cont, h, c = (tensor.contiguous() for tensor in inputs)
    outputs, c, (streams, size) = h.new_empty(len(drive), *h.shape), c.clone(), h.shape
    block = (16, 4) if streams <= 32 else (32, 8)
    launch = _step[(math.ceil(size / block[1]), math.ceil(streams / block[0]))]
    for time, output in enumerate(outputs):
        launch(drive[time], cont[time], wh, h, c, output, streams, size, *block, 64, num_warps=2)
        h = output
    return outputs, c


@triton.jit
def _tanh(values: tl.tensor) -> tl.tensor:
    # Near zero the exponential form cancels, and the series is exact to fp32.
    squares = values * values
    series = values * (1 + squares * (-1 / 3 + squares * (2 / 15 - squares * (17 / 315))))
    return tl.where(squares < 0.04, series, 2 * tl.sigmoid(2 * values) - 1)


@triton.jit(do_not_specialize=["streams"], do_not_specialize_on_alignment=["cont"])
def _step(
    drive: tl.tensor,
    cont: tl.tensor,
    wh: tl.tensor,
    h: tl.tensor,
    c: tl.tensor,
    next_h: tl.tensor,
    streams: int,
    size: int,
    STREAMS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """All four gates of UNITS units, for STREAMS streams. c is updated in place."""
    stream = tl.program_id(1) * STREAMS + tl.arange(0, STREAMS)[:, None]
    column = tl.arange(0, 4 * UNITS)[None, :]
    gate_unit = tl.program_id(0) * UNITS + column // 4
    row = column % 4 * size + gate_unit
    total = tl.zeros((STREAMS, 4 * UNITS), tl.float32)
    for step in range(tl.cdiv(size, DEPTH)):
        term = step * DEPTH + tl.arange(0, DEPTH)
        state = tl.load(h + stream * size + term[None, :], (stream < streams) & (term < size)[None, :], 0.0)
        weights = tl.load(wh + row * size + term[:, None], (gate_unit < size) & (term < size)[:, None], 0.0)
        total = tl.dot(state, weights, total, input_precision="tf32x3")

    carried = tl.load(cont + stream, stream < streams, 0.0)
    gates = carried * total + tl.load(drive + stream * 4 * size + row, (stream < streams) & (gate_unit < size), 0.0)
    input_and_output, forget_and_cell = tl.split(tl.reshape(gates, (STREAMS, UNITS, 2, 2)))
    i, o = tl.split(input_and_output)
    f, g = tl.split(forget_and_cell)
    unit = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :]
    places, present = stream * size + unit, (stream < streams) & (unit < size)
    cell = carried * tl.sigmoid(f) * tl.load(c + places, present, 0.0) + tl.sigmoid(i) * _tanh(g)
    tl.store(c + places, cell, present)
    tl.store(next_h + places, tl.sigmoid(o) * _tanh(cell), present)
