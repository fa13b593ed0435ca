"""Runs a deconvolution as a convolution, whose kernels are several times as fast on few channels and on groups.

With a stride of s, the outputs fall into s by s phases, each an ordinary convolution with every s-th weight. One
convolution computes them all as channels, which are then interleaved. From Shi et al., "Is the deconvolution layer
the same as a convolutional layer?" (2016).
"""

import math
from functools import partial

import torch
from torch import Tensor

from caffe_core import Plan, Shape, Step
from caffe_standard_layers.common.filtering import Filtering
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning.convolutions import is_on_images, prepare_convolution
from caffe_standard_layers.tuning.epilogue import find_epilogue, fold
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import BySize, Kernel


def fuse_deconvolution(plan: Plan, step: Step, layer: Filtering) -> None:
    weights = plan.weights(step)
    if weights is None or not is_on_images(plan, step, layer) or plan.target.device.type != "cpu":
        return
    geometry, groups = layer.params.geometry(2), layer.params.group
    if geometry.dilation != (1, 1) or any(map(int.__gt__, geometry.stride, geometry.kernel)):
        return
    epilogue, phases = find_epilogue(plan, step, sums=False), math.prod(geometry.stride)
    by_output = torch.unflatten(weights[0], 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    weight, bias = fold(by_output, weights[1] if layer.params.bias_term else None, epilogue.affine)
    weight, bias = _by_phase(weight, geometry.stride), None if bias is None else bias.repeat(phases)
    taps = tuple(weight.shape[2:])
    sliding = Geometry(taps, (1, 1), (taps[0] - 1, taps[1] - 1), (1, 1))
    # Each phase gets groups of its own, on a copy of the input, so that depthwise filters stay depthwise.
    copies = phases if groups > 1 else 1
    job = Filters(weight, bias, None, epilogue.activation, plan.target, sliding, groups * copies)
    plan.fuse(epilogue.steps, BySize(partial(_prepare, job, geometry, copies)), epilogue.inputs, accepts_half=True)


def _by_phase(weight: Tensor, stride: Shape) -> Tensor:
    """From (outputs, inputs, rows, columns) to (phases * outputs, inputs, taps down, taps across)."""
    whole = torch.constant_pad_nd(weight, (0, -weight.shape[3] % stride[1], 0, -weight.shape[2] % stride[0]))
    taps = whole.reshape(*weight.shape[:2], -1, stride[0], whole.shape[3] // stride[1], stride[1])
    return taps.flip(2, 4).permute(3, 5, 0, 1, 2, 4).flatten(0, 2)


def _prepare(job: Filters, geometry: Geometry, copies: int, shape: Shape) -> Kernel:
    convolve = prepare_convolution(job, (shape[0], copies * shape[1], *shape[2:]))
    rows, columns = job.geometry.convolved(shape[2:])
    apart = (shape[0], rows, columns, *geometry.stride, len(job.weight) // math.prod(geometry.stride))
    together = (shape[0], rows * geometry.stride[0], columns * geometry.stride[1], apart[-1])
    wanted = [slice(pad, pad + n) for pad, n in zip(geometry.pad, geometry.deconvolved(shape[2:]), strict=True)]

    def run(images: Tensor) -> Tensor:
        phases = convolve(torch.cat([images] * copies, 1) if copies > 1 else images)
        return (
            phases.permute(0, 2, 3, 1).reshape(apart).transpose(2, 3).reshape(together)[:, *wanted].permute(0, 3, 1, 2)
        )

    return run
