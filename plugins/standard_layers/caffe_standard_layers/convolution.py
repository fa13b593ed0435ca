"""Convolution over any number of spatial axes."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import LayerClass, Pass, Plan, Shape, Stage, hookimpl
from caffe_standard_layers.common.channels import along_channels
from caffe_standard_layers.common.filtering import Filtering
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning.convolutions import (
    convolve_channels_last,
    fuse_convolution,
    is_on_images,
    prefers_channels_last,
)
from caffe_standard_layers.tuning.quantising import QUANTISE

_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


class Convolution(Filtering):
    """Slides filters over the bottom: (N, C, ...) becomes (N, num_output, ...).

    Each spatial axis becomes `(n + 2 pad - dilation (kernel - 1) - 1) // stride + 1`.
    Blobs: filters (num_output, C / group, *kernel), then a bias (num_output).
    """

    def output_size(self, geometry: Geometry, size: Shape) -> Shape:
        return geometry.convolved(size)

    def weight_channels(self, channels: int) -> tuple[int, int]:
        return self.params.num_output, channels // self.params.group

    def filter(self, images: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        if convolve := _CONVOLUTIONS.get(images.ndim - 2):
            images, pad = geometry.for_torch(images)
            return convolve(images, weight, bias, geometry.stride, pad, geometry.dilation, self.params.group)
        pad_first, overhang = geometry.pad[0], geometry.overhang(tuple(images.shape[2:]))[0]
        padded = functional.pad(images, (0, 0) * (images.ndim - 3) + (pad_first, pad_first + overhang))
        windows = padded.unfold(2, geometry.extent[0], geometry.stride[0])[..., :: geometry.dilation[0]]
        taps = zip(windows.unbind(-1), weight.unbind(2), strict=True)
        top = torch.stack([self.filter_slices(slices, tap, geometry) for slices, tap in taps]).sum(0)
        return top if bias is None else top + along_channels(bias, top)

    def multiply_adds(self, *bottoms: Shape) -> int:
        outputs = sum(map(math.prod, self.reshape(*bottoms)))
        return outputs * math.prod(self.weights(*bottoms)[0].shape[1:])


def _fuse_convolutions(plan: Plan) -> None:
    for step, layer in plan.steps_of(Convolution):
        fuse_convolution(plan, step, layer)


def _train_channels_last(plan: Plan) -> None:
    for step, layer in plan.steps_of(Convolution):
        if is_on_images(plan, step, layer) and prefers_channels_last(plan.target):
            plan.fuse(
                [step], partial(convolve_channels_last, layer.params.geometry(2), layer.params.group), step.inputs
            )


@hookimpl
def caffe_passes() -> list[Pass]:
    return [
        Pass(_fuse_convolutions, Stage.FUSE),
        QUANTISE,
        Pass(_train_channels_last, Stage.LOWER, differentiable=True),
    ]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Convolution]
