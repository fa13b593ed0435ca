"""Matrix products on oneDNN, which on some CPUs is twice as fast as the BLAS behind `torch.mm`.

These are half-private operators of torch's own compiler. Only this module names them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Below this many multiply-adds, or rows, the cost of calling oneDNN outweighs its speed.
_SMALL = 2_000_000
_FEWEST_ROWS = 4

_ops = torch.ops.mkldnn


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, by the faster library."""
    if not _suits_onednn(weight, x.shape[:-1].numel()):
        return functional.linear(x, weight, bias)
    product: Tensor = _Linear.apply(x.flatten(0, -2), weight, bias)  # type: ignore[no-untyped-call]
    return product.view(*x.shape[:-1], len(weight))


def multiplier(weight: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """`x @ weight.T` without a gradient, prepared for many contiguous x of so many rows."""
    if _suits_onednn(weight, rows):
        packed = _ops._reorder_linear_weight(weight.contiguous(), rows)
        return lambda x: _ops._linear_pointwise.default(x, packed, None, "none", [], "")
    transposed = weight.T
    return lambda x: torch.mm(x, transposed)


def _suits_onednn(weight: Tensor, rows: int) -> bool:
    if rows < _FEWEST_ROWS or rows * weight.numel() < _SMALL or torch.compiler.is_compiling():
        return False
    present = torch.backends.mkldnn.enabled and hasattr(_ops, "_linear_pointwise")
    return bool(present and weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"))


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
