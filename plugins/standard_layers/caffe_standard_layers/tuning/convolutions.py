"""Fuses each convolution with what follows it, and picks its kernel."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Plan, Shape, Step, Target, triton_serves
from caffe_standard_layers.common.filtering import Filtering
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning import cudnn, onednn, portable, row_sums, winograd
from caffe_standard_layers.tuning.epilogue import find_epilogue
from caffe_standard_layers.tuning.jobs import Filters, Fused
from caffe_standard_layers.tuning.kernels import Kernel

# Below this many multiply-adds, the cost of calling oneDNN outweighs its speed.
_SMALL = 300_000


def is_on_images(plan: Plan, step: Step, layer: Filtering) -> bool:
    """Whether the step filters one batch of two-dimensional images, as nearly all do."""
    return len(step.outputs) == 1 and len(plan.shapes[step.outputs[0]]) == 4 and layer.params.axis % 4 == 1


def prefers_channels_last(target: Target) -> bool:
    """cuDNN has channels-last kernels only for its tensor cores, which true fp32 does not use."""
    return target.device.type == "cpu" or target.precision != "fp32"


def convolve_channels_last(
    geometry: Geometry, groups: int, images: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """For training. Later layers keep the layout, and autograd follows it back."""
    images, pad = geometry.for_torch(images)
    # Unlike `contiguous`, `to` also restrides a grey image, which is in both layouts at once.
    images = images.to(memory_format=torch.channels_last)
    # Dilation means nothing to a 1 by 1 kernel, but without it torch would not give small batches to oneDNN.
    dilation = (2, 2) if geometry.kernel == (1, 1) and images.is_cpu else geometry.dilation
    return functional.conv2d(images, weight, bias, geometry.stride, pad, dilation, groups)


def fuse_convolution(plan: Plan, step: Step, layer: Filtering) -> None:
    weights = plan.weights(step)
    if weights is None or not is_on_images(plan, step, layer):
        return
    epilogue, params = find_epilogue(plan, step), layer.params
    bias = weights[1] if params.bias_term else None
    job = Filters(weights[0], bias, epilogue.affine, epilogue.activation, plan.target, params.geometry(2), params.group)
    plan.fuse(epilogue.steps, Fused(job, prepare_convolution), epilogue.inputs, accepts_half=True)


def prepare_convolution(job: Filters, shape: Shape) -> Kernel:
    if not shape[0] or not job.geometry.suits_torch(shape[2:]):
        return portable.convolution(job, shape)
    return _on_gpu(job, shape) if job.target.device.type == "cuda" else _on_cpu(job, shape)


def _on_gpu(job: Filters, shape: Shape) -> Kernel:
    if triton_serves(job.target.device):
        from caffe_standard_layers.tuning.gpu import convolution, windows

        if job.groups == shape[1] == len(job.weight) > 1 and math.prod(job.geometry.kernel) <= windows.LARGEST_WINDOW:
            return windows.depthwise(job, shape)
        # On the tensor cores cuDNN is the faster, except on a few channels. In fp32 it leaves them idle.
        beats_cudnn = job.target.precision == "fp32" or shape[1] < 8 or not cudnn.serves(job)
        if job.groups == 1 and beats_cudnn and 4 * math.prod(shape) < 2**31:
            return convolution.convolution(job, shape)
    return cudnn.convolution(job, shape) if cudnn.serves(job) else portable.convolution(job, shape)


def _on_cpu(job: Filters, shape: Shape) -> Kernel:
    if not onednn.serves(job.target):
        return portable.convolution(job, shape)
    if _is_small(job, shape):
        return portable.unfolded(job, shape)
    if row_sums.serves(job.target) and (tiling := winograd.best_tiling(job, shape)):
        return winograd.convolution(tiling, job, shape)
    return onednn.convolution(job, shape)


def _is_small(job: Filters, shape: Shape) -> bool:
    if job.groups > 1 or job.geometry.dilation != (1, 1) or job.target.dtype != torch.float32:
        return False
    pixels, window = shape[0] * math.prod(job.geometry.convolved(shape[2:])), math.prod(job.geometry.kernel)
    # In multiply-adds: copying each of a pixel's windows, a product too narrow for vectors, and reading the weights.
    for_each_pixel = job.weight.numel() + 160 * (window - 1) + 400 * (len(job.weight) < 16)
    return pixels * for_each_pixel + 4 * job.weight.numel() < _SMALL
