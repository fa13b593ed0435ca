"""oneDNN's products, on some CPUs twice as fast as the BLAS behind `torch.mm`, and its LSTM on packed weights.

These are half-private operators of torch's own compiler. Only this module names them.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Below this many multiply-adds, or rows, the cost of calling oneDNN outweighs its speed.
_SMALL = 2_000_000
_FEWEST_ROWS = 4

_LSTM_MODE = 2
_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_reorder_mkldnn_rnn_layer_weight")
_ops = torch.ops.mkldnn


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, by the faster library."""
    if not _is_worth_a_call(weight, math.prod(x.shape[:-1])):
        return functional.linear(x, weight, bias)
    product: Tensor = _Linear.apply(x.flatten(0, -2), weight, bias)  # type: ignore[no-untyped-call]
    return product.view(*x.shape[:-1], len(weight))


def multiplier(weight: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """`x @ weight.T` without a gradient, prepared for many contiguous x of so many rows."""
    if _is_worth_a_call(weight, rows):
        packed = _ops._reorder_linear_weight(weight.contiguous(), rows)
        return lambda x: _ops._linear_pointwise.default(x, packed, None, "none", [], "")
    transposed = weight.T
    return lambda x: torch.mm(x, transposed)


def lstm(weights: Sequence[Tensor], streams: int) -> Callable[[Tensor, Tensor, Tensor], tuple[Tensor, ...]]:
    """`torch.lstm` of one layer without a gradient, on weights that are packed once, not at each call.

    It maps x, h and c to the outputs, h and c. `streams` only guides the choice of layout.
    """
    wx, wh, *biases = (weight.clone() for weight in weights)
    size = wh.shape[1]
    packed = _ops._reorder_mkldnn_rnn_layer_weight(wx, wh, size, False, True, False, [1, streams, wx.shape[1]])
    arguments = (*packed, *biases)
    settings: tuple[Any, ...] = (False, [], _LSTM_MODE, size, 1, True, False, False, False)

    @torch.no_grad()
    def run(x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        layer: Callable[..., tuple[Tensor, ...]] = torch.mkldnn_rnn_layer
        return layer(x.contiguous(), *arguments, h.contiguous(), c.contiguous(), *settings)[:3]

    return run


def serves(tensor: Tensor) -> bool:
    if not tensor.is_cpu or tensor.dtype != torch.float32 or torch.compiler.is_compiling():
        return False
    return bool(torch.backends.mkldnn.enabled) and _has_operators() and not torch.is_autocast_enabled("cpu")


@cache
def _has_operators() -> bool:
    return torch.backends.mkldnn.is_available() and all(hasattr(_ops, name) for name in _OPERATORS)


def _is_worth_a_call(weight: Tensor, rows: int) -> bool:
    return rows >= _FEWEST_ROWS and rows * weight.numel() >= _SMALL and serves(weight)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.save_for_backward(x, weight)
        # Any layout but rows or columns in one block would get oneDNN's reference loop.
        dense = weight if weight.T.is_contiguous() else weight.contiguous()
        return _ops._linear_pointwise.default(x.contiguous(), dense, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, diff: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight, of_bias = ctx.needs_input_grad
        return (
            linear(diff, weight.T) if of_x else None,
            linear(diff.T, x.T) if of_weight else None,
            diff.sum(0) if of_bias else None,
        )
