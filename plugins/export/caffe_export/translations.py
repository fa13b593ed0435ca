"""torch operators that torch.onnx translates only for sizes that are fixed."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir, opset18
from onnxscript.function_libs.torch_lib.tensor_typing import TTensor

op: Any = opset18  # while tracing, its operators take and give graph values


def _remainder(tensor: TTensor, other: float) -> TTensor:
    """`tensor % other`, where the number may be a size that varies."""
    x: Any = tensor
    y = op.CastLike(other if isinstance(other, ir.Value) else op.Constant(value=ir.tensor(other)), x)
    rest: TTensor = op.Mod(x, y) if x.dtype.is_integer() else op.Sub(x, op.Mul(op.Floor(op.Div(x, y)), y))
    return rest


TRANSLATIONS: dict[Callable[..., Any], Any] = {torch.ops.aten.remainder.Scalar: _remainder}
