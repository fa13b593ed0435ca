"""Kernels on torch's own operators, which serve any device."""

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Shape
from caffe_standard_layers.tuning.epilogue import finish
from caffe_standard_layers.tuning.jobs import Filters, Product
from caffe_standard_layers.tuning.kernels import Kernel


def channels_last(images: Tensor, dtype: torch.dtype) -> Tensor:
    return (images if images.dtype is dtype else images.to(dtype)).contiguous(memory_format=torch.channels_last)


def channels_last_weights(job: Filters) -> tuple[Tensor, Tensor | None]:
    weight, bias = job.folded()
    return weight.to(memory_format=torch.channels_last), bias  # unlike `contiguous`, restrides one channel too


def convolution(job: Filters, shape: Shape) -> Kernel:
    (weight, bias), geometry = job.once(channels_last_weights), job.geometry

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        images, pad = geometry.for_torch(images.to(weight.dtype))
        top = functional.conv2d(images, weight, bias, geometry.stride, pad, geometry.dilation, job.groups)
        return finish(top, residual, job.activation)

    return run


def unfolded(job: Filters, shape: Shape) -> Kernel:
    """Caffe's own way, a matrix product with the unfolded windows. Its call costs a sixth of oneDNN's."""
    (weight, bias), geometry, activation = job.once(channels_last_weights), job.geometry, job.activation
    convolve, arguments = torch._C._nn.thnn_conv2d, (weight, geometry.kernel, bias, geometry.stride, geometry.pad)  # type: ignore[attr-defined]
    return lambda images, residual=None: finish(convolve(images, *arguments), residual, activation)


def linear(job: Product, shape: Shape) -> Kernel:
    (weight, bias), activation = job.once(Product.folded), job.activation
    return lambda items: finish(functional.linear(items.flatten(1).to(weight.dtype), weight, bias), None, activation)
