"""Transposed convolution over any number of spatial axes."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import LayerClass, Pass, Plan, Shape, Stage, hookimpl
from caffe_standard_layers.common.channels import along_channels
from caffe_standard_layers.common.filtering import Filtering
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning.deconvolutions import fuse_deconvolution

_DECONVOLUTIONS = {1: functional.conv_transpose1d, 2: functional.conv_transpose2d, 3: functional.conv_transpose3d}


class Deconvolution(Filtering):
    """Spreads each value of the bottom over a window of the top: the transpose of Convolution.

    Each spatial axis becomes `stride (n - 1) + dilation (kernel - 1) + 1 - 2 pad`.
    Blobs: filters (C, num_output / group, *kernel), then a bias (num_output).
    """

    def output_size(self, geometry: Geometry, size: Shape) -> Shape:
        return geometry.deconvolved(size)

    def weight_channels(self, channels: int) -> tuple[int, int]:
        return channels, self.params.num_output // self.params.group

    def filter(self, images: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        if spread := _DECONVOLUTIONS.get(images.ndim - 2):
            return spread(images, weight, bias, geometry.stride, geometry.pad, 0, self.params.group, geometry.dilation)
        size, pad = geometry.deconvolved(tuple(images.shape[2:])), geometry.pad[0]
        top = images.new_zeros(len(images), self.params.num_output, size[0] + 2 * pad, *size[1:])
        starts = torch.arange(images.shape[2], device=images.device) * geometry.stride[0]
        for offset, tap in enumerate(weight.unbind(2)):
            top = top.index_add(2, starts + offset * geometry.dilation[0], self.filter_slices(images, tap, geometry))
        top = top.narrow(2, pad, size[0])
        return top if bias is None else top + along_channels(bias, top)

    def multiply_adds(self, *bottoms: Shape) -> int:
        return sum(map(math.prod, bottoms)) * math.prod(self.weights(*bottoms)[0].shape[1:])


def _fuse_deconvolutions(plan: Plan) -> None:
    for step, layer in plan.steps_of(Deconvolution):
        fuse_deconvolution(plan, step, layer)


@hookimpl
def caffe_passes() -> list[Pass]:
    return [Pass(_fuse_deconvolutions, Stage.FUSE)]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Deconvolution]
