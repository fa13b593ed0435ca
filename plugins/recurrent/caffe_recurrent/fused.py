"""A whole LSTM scan, resets included, as one call of torch's fused kernel (oneDNN or cuDNN).

That kernel knows nothing of `cont`, but its gates can be forced. A step whose input and forget gates are shut leaves
c = 0 and so h = 0, which is a reset. So each stream gets one such step in front of each of its resets. Streams that
then end early idle, with the input gate shut and the forget gate open, which keeps c for the end.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from caffe_recurrent import onednn
from caffe_recurrent.scan import Scan, State


def most_resets(cont: Tensor) -> int | None:
    """The most resets in any stream after the first step, or None if `cont` is neither 0 nor 1 somewhere there.

    It reads one number from the device.
    """
    later = cont[1:]
    if later.is_cpu and torch.equal(later, torch.ones_like(later)):
        return 0
    resets = later == 0
    most = int(torch.where((resets | (later == 1)).all(), resets.sum(0).max(), -1))
    return None if most < 0 else most


def lstm(scan: Scan, spare_steps: int) -> tuple[Tensor, State]:
    """`cont` must be 0 or 1 after the first step, and no stream may have more zeros there than `spare_steps`."""
    x = scan.x if scan.static is None else torch.cat([scan.x, scan.static.expand(len(scan.x), -1, -1)], dim=2)
    run = scan.once(_prepare, spare_steps > 0, x.shape[1] == 1)
    state = [scan.cont[:1, :, None] * each for each in scan.state]
    if spare_steps:
        spread, rows = _with_spare_steps(x, scan.cont, spare_steps)
        outputs, _, c = run(spread, *state)
        outputs = outputs.flatten(0, 1).index_select(0, rows).unflatten(0, x.shape[:2])
    else:
        outputs, _, c = run(x, *state)
    return outputs, (outputs[-1], c[0])


def stays_packed(scan: Scan) -> bool:
    """Whether the kernel's own form of the weights is kept from call to call."""
    return scan.packed is not None and onednn.serves(scan.wx)


def _prepare(scan: Scan, forcing: bool, one_stream: bool) -> Callable[..., tuple[Tensor, ...]]:
    weights = _weights_for_torch(scan, forcing)
    return onednn.lstm(weights, 1 if one_stream else 16) if stays_packed(scan) else partial(_torch_lstm, weights)


def _torch_lstm(weights: list[Tensor], x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
    # oneDNN takes its slower training path whenever grad mode is on, needed or not.
    recording = torch.is_grad_enabled() and any(each.requires_grad for each in (x, *state, *weights))
    with torch.set_grad_enabled(recording):
        return torch.lstm(x, state, weights, True, 1, 0.0, recording, False, False)


def _with_spare_steps(x: Tensor, cont: Tensor, spare_steps: int) -> tuple[Tensor, Tensor]:
    """x among the spare steps, and the row at which each of its own went.

    Two more features push the input and the forget gate: -1 shuts, 1 opens, and x's own steps have 0.
    """
    steps, streams, width = x.shape
    times = torch.arange(steps + spare_steps, device=x.device)[:, None]
    moved = times[:steps] + functional.pad(cont[1:] == 0, (0, 0, 1, 0)).cumsum(0)
    rows = (moved * streams + torch.arange(streams, device=x.device)).flatten()
    spread = x.new_zeros(len(times), streams, width + 2)
    spread[..., -2] = -1
    spread[..., -1] = torch.where(times > moved[-1], 1, -1)
    spread.flatten(0, 1).index_copy_(0, rows, functional.pad(x, (0, 2)).flatten(0, 1))
    return spread, rows


def _weights_for_torch(scan: Scan, forcing: bool) -> list[Tensor]:
    """Wx, Wh and torch's two biases."""
    columns = [scan.wx] if scan.ws is None else [scan.wx, scan.ws]
    if forcing:
        # So large that a gate's sigmoid and its slope come out exact, whatever else is in the sum.
        push = torch.eye(4, 2, dtype=scan.wx.dtype, device=scan.wx.device) * torch.finfo(scan.wx.dtype).max ** 0.5
        columns.append(push[:, None].expand(-1, len(scan.wx) // 4, -1).flatten(0, 1))
    wx = torch.cat(columns, dim=1) if columns[1:] else scan.wx
    return list(_SwapGates.apply(wx, scan.wh, scan.bias, torch.zeros_like(scan.bias)))  # type: ignore[no-untyped-call]


class _SwapGates(torch.autograd.Function):
    """Between Caffe's i, f, o, g and torch's i, f, g, o. Left to autograd, the way back would take two copies."""

    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        # In one block of memory, which cuDNN would otherwise make, with a warning.
        by_gate = (weight.reshape(4, -1) for weight in weights)
        block = torch.cat([part for i, f, o, g in by_gate for part in (i, f, g, o)])
        parts = block.split([weight.numel() for weight in weights])
        return tuple(part.view(weight.shape) for part, weight in zip(parts, weights, strict=True))

    backward = forward
