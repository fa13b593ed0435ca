"""Kernels on oneDNN, with prepacked weights and the epilogue built in.

These are the half-private operators of torch's own compiler. Only this module names them.
"""

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from caffe_core import Activation, Shape, Target
from caffe_standard_layers.tuning.bytes import Codings, signed_bytes
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.jobs import Filters, Product
from caffe_standard_layers.tuning.kernels import Kernel
from caffe_standard_layers.tuning.portable import channels_last, channels_last_weights

_OPERATORS = (
    "_convolution_pointwise",
    "_get_mkldnn_serialized_md",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)
_BYTE_OPERATORS = ("qconv2d_pointwise", "qconv_pointwise", "qconv_prepack", "qlinear_pointwise", "qlinear_prepack")
_ops, _byte_ops = torch.ops.mkldnn, torch.ops.onednn

# A brief convolution does fewer multiply-adds than this, counting ten for a value that it reads or writes.
_BRIEF = 30_000_000
# The bytes of weights that take less time to repack than a kernel takes to look up.
_MOST_REPACKED = 1 << 18


def serves(target: Target) -> bool:
    return target.device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and _has_operators(target.dtype)


@cache
def _has_operators(dtype: torch.dtype) -> bool:
    present = torch.backends.mkldnn.is_available() and all(hasattr(_ops, name) for name in _OPERATORS)
    return bool(present and (dtype == torch.float32 or _ops._is_mkldnn_bf16_supported()))


def convolution(job: Filters, shape: Shape) -> Kernel:
    if not _is_brief(job, shape):
        return packed_convolution(job, shape)
    return _precompiled(job) if job.first_sizes.admit(shape[2:]) else _padded(job, shape)


def packed_convolution(job: Filters, shape: Shape) -> Kernel:
    weight, bias = job.folded()
    packed = _shared(job, _ops._reorder_convolution_weight(weight, *_window(job), shape))
    kernel = _on_dense_images(job, packed, bias)
    return _on_any_images(kernel, kernel, job.target.dtype)


def _precompiled(job: Filters) -> Kernel:
    """Its first two calls are on plain weights, since packing for each size would cost more than it saves."""
    (weight, bias), (pad, stride, dilation, groups) = job.once(channels_last_weights), _window(job)
    usual, weights = _on_dense_images(job, weight, bias), partial(job.once, _outputs_last)
    first = ("conv2d", ..., None if bias is None else ..., stride, pad, dilation, groups)
    last = [(job.activation.name, *map(float, job.activation.arguments))] if job.activation else []
    alone = job.precompiler.once_repeated(usual, (first, *last), weights)
    adding = job.precompiler.once_repeated(usual, (first, ("add", ..., 1), *last), weights)
    return _on_any_images(alone, adding, job.target.dtype)


def _padded(job: Filters, shape: Shape) -> Kernel:
    """For a step that keeps meeting new sizes, on a few standard ones.

    oneDNN takes far longer to make a kernel than to run it, and replacing those in its cache fragments the heap.
    """
    usual, dtype = _on_dense_images(job, *job.once(channels_last_weights)), job.target.dtype
    size = tuple(n + -n % (1 << max(n.bit_length() - 2, 0)) for n in shape[2:])  # 12, 16, 24, 32, 48 and so on
    sizes, (rows, columns) = (size, job.geometry.convolved(size)), job.geometry.convolved(shape[2:])

    def pad(images: Tensor, to: Shape) -> Tensor:
        margins = (0, to[1] - images.shape[3], 0, to[0] - images.shape[2])
        return channels_last(torch.constant_pad_nd(images, margins), dtype)

    return lambda *inputs: usual(*map(pad, inputs, sizes))[:, :, :rows, :columns]


def _on_any_images(alone: Kernel, adding: Kernel, dtype: torch.dtype) -> Kernel:
    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return alone(channels_last(images, dtype))
        return adding(channels_last(images, dtype), channels_last(residual, dtype))

    return run


def _on_dense_images(job: Filters, weight: Tensor, bias: Tensor | None) -> Kernel:
    filters, activation, post_op = (weight, bias, *_window(job)), job.activation, _post_op(job.activation)
    convolve: Kernel = _ops._convolution_pointwise.default
    convolve_and_add: Kernel = _ops._convolution_pointwise.binary
    # After an addition torch can fuse only ReLU. With groups or one plain channel it fuses nothing, and bf16 fails.
    rectifies = activation == Activation("relu") and job.groups == 1 and (weight.is_mkldnn or weight.shape[1] > 1)

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return convolve(images, *filters, *post_op)
        top = convolve_and_add(images, residual, *filters, "add", None, "relu" if rectifies else None, [], None)
        return top if rectifies else finish(top, None, activation)

    return run


def _window(job: Filters) -> tuple[Shape, Shape, Shape, int]:
    return job.geometry.pad, job.geometry.stride, job.geometry.dilation, job.groups


def _is_brief(job: Filters, shape: Shape) -> bool:
    """Whether looking up the kernel would be a good part of a call's time, and repacking the weights would not."""
    pixels = shape[0] * math.prod(job.geometry.convolved(shape[2:]))
    work = pixels * job.weight.numel() + 10 * (math.prod(shape) + pixels * len(job.weight))
    return work < _BRIEF and job.weight.numel() * job.target.dtype.itemsize <= _MOST_REPACKED


def _outputs_last(job: Filters) -> list[Tensor]:
    """The layout that oneDNN repacks the quickest."""
    weight, bias = job.once(channels_last_weights)
    return [weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1), *([] if bias is None else [bias])]


def linear(job: Product, shape: Shape) -> Kernel:
    weight, bias = job.folded()
    dtype, packed = job.target.dtype, _shared(job, _ops._reorder_linear_weight(weight.contiguous(), shape[0]))
    arguments = (packed, bias, *_post_op(job.activation))

    def run(items: Tensor) -> Tensor:
        top: Tensor = _ops._linear_pointwise.default(items.flatten(1).to(dtype).contiguous(), *arguments)
        return top

    return run


def serves_bytes(target: Target) -> bool:
    return serves(target) and all(hasattr(_byte_ops, name) for name in _BYTE_OPERATORS)


def can_write_bytes(job: Product, adds: bool) -> bool:
    """Whether torch can fuse the activation, which after an addition must be ReLU."""
    fused = (None, Activation("relu"), None if adds else Activation("hardtanh", (0.0, 6.0)))
    return isinstance(job, Filters) and job.activation in fused


def convolution_on_bytes(job: Filters, codings: Codings, shape: Shape) -> Kernel:
    (weight, scales, bias), geometry = job.once(_signed_bytes), job.geometry
    bottom, other, top = codings.bottom, codings.residual, codings.top
    window = (list(geometry.stride), list(geometry.pad), list(geometry.dilation), job.groups)
    packed = _shared(job, _byte_ops.qconv_prepack(weight, scales, bottom.scale, bottom.zero, *window, shape))
    filters = (bottom.scale, bottom.zero, packed, scales, torch.zeros_like(scales, dtype=torch.long))
    output = (bias, *window, *((top.scale, top.zero, None) if top else (1.0, 0, torch.float32)))
    fuses = can_write_bytes(job, adds=other is not None)
    post_op, remaining = (_post_op(job.activation), None) if fuses else (_post_op(None), job.activation)

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        images = channels_last(bottom.encode(images), torch.uint8)
        if residual is None or other is None:
            return finish(_byte_ops.qconv_pointwise.default(images, *filters, *output, *post_op), None, remaining)
        # The sum is made in the residual's memory and type, so that must be a copy in the top's type.
        total = (other.encode if top else other.decode)(residual)
        total = (
            total.clone(memory_format=torch.channels_last) if total is residual else channels_last(total, total.dtype)
        )
        summing: tuple[Any, ...] = (*((other.scale, other.zero) if top else (1.0, 0)), "sum", None, *post_op)
        return finish(_byte_ops.qconv2d_pointwise.binary(images, *filters, total, *output, *summing), None, remaining)

    return run


def linear_on_bytes(job: Product, codings: Codings, shape: Shape) -> Kernel:
    (weight, scales, bias), bottom = job.once(_signed_bytes), codings.bottom
    packed = _shared(job, _byte_ops.qlinear_prepack(weight, [shape[0], weight.shape[1]]))
    arguments = (bottom.scale, bottom.zero, packed, scales, torch.zeros_like(scales, dtype=torch.long), bias)

    def run(items: Tensor) -> Tensor:
        rows = bottom.encode(items).flatten(1).contiguous()
        top = _byte_ops.qlinear_pointwise.default(rows, *arguments, 1.0, 0, torch.float32, "none", [], "")
        return finish(top, None, job.activation)

    return run


def _signed_bytes(job: Product) -> tuple[Tensor, Tensor, Tensor | None]:
    weight, bias = job.folded()
    return *signed_bytes(weight.contiguous(), _largest_safe_byte()), bias


@cache
def _largest_safe_byte() -> int:
    """Without VNNI, oneDNN adds pairs of products in 16 bits, which only 7-bit weights cannot overflow."""
    ones, window = torch.ones(64), ([1, 1], [0, 0], [1, 1], 1)
    images = torch.full((1, 64, 4, 4), 255, dtype=torch.uint8).to(memory_format=torch.channels_last)
    packed = _byte_ops.qconv_prepack(torch.full((64, 64, 1, 1), 127, dtype=torch.int8), ones, 1.0, 0, *window, None)
    filters = (1.0, 0, packed, ones, torch.zeros(64, dtype=torch.long), None)
    total = _byte_ops.qconv_pointwise.default(images, *filters, *window, 1.0, 0, torch.float32, "none", [], "")
    return 127 if total.max() == 64 * 255 * 127 else 63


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
