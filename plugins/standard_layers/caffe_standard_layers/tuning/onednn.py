"""Kernels on oneDNN, with prepacked weights and the epilogue built in.

These are the half-private operators of torch's own compiler. Only this module names them.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from caffe_core import Activation, Shape, Target
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.jobs import Filters, Product
from caffe_standard_layers.tuning.kernels import Kernel
from caffe_standard_layers.tuning.portable import channels_last

_OPERATORS = (
    "_convolution_pointwise",
    "_get_mkldnn_serialized_md",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)
_ops = torch.ops.mkldnn


def serves(target: Target) -> bool:
    return target.device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and _has_operators(target.dtype)


@cache
def _has_operators(dtype: torch.dtype) -> bool:
    present = torch.backends.mkldnn.is_available() and all(hasattr(_ops, name) for name in _OPERATORS)
    return bool(present and (dtype == torch.float32 or _ops._is_mkldnn_bf16_supported()))


def convolution(job: Filters, shape: Shape) -> Kernel:
    weight, bias = job.folded()
    geometry, dtype, activation = job.geometry, job.target.dtype, job.activation
    window = (list(geometry.pad), list(geometry.stride), list(geometry.dilation), job.groups)
    packed = _shared(job, _ops._reorder_convolution_weight(weight, *window, shape))
    unary = (packed, bias, *window, *_post_op(activation))
    # After an addition, oneDNN can only rectify.
    rectifies = activation == Activation("relu")
    binary: tuple[Any, ...] = (packed, bias, *window, "add", None, "relu" if rectifies else None, [], None)
    convolve: Kernel = _ops._convolution_pointwise.default
    convolve_and_add: Kernel = _ops._convolution_pointwise.binary

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return convolve(channels_last(images, dtype), *unary)
        top = convolve_and_add(channels_last(images, dtype), channels_last(residual, dtype), *binary)
        return top if rectifies else finish(top, None, activation)

    return run


def linear(job: Product, shape: Shape) -> Kernel:
    weight, bias = job.folded()
    dtype, packed = job.target.dtype, _shared(job, _ops._reorder_linear_weight(weight.contiguous(), shape[0]))
    arguments = (packed, bias, *_post_op(job.activation))

    def run(items: Tensor) -> Tensor:
        top: Tensor = _ops._linear_pointwise.default(items.flatten(1).to(dtype).contiguous(), *arguments)
        return top

    return run


def _shared(job: Product, packed: Tensor) -> Tensor:
    """One copy for each of oneDNN's few layouts.

    Which one it wants depends on the input's size, and given another it repacks at every call, a hundred times slower.
    """
    layout = bytes(_ops._get_mkldnn_serialized_md(packed).numpy())
    shared: Tensor = job.packed.setdefault(layout, packed)
    return shared


def _post_op(activation: Activation | None) -> tuple[str, list[Any], str]:
    if activation is None:
        return "none", [], ""
    return {"silu": "swish"}.get(activation.name, activation.name), list(activation.arguments), ""
