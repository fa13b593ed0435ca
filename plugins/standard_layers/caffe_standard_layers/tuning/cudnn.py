"""Convolution on cuDNN, with the bias, the addition and ReLU in the same kernel."""

import torch
from torch import Tensor

from caffe_core import Activation, Shape
from caffe_standard_layers.tuning import portable
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import Kernel


def serves(job: Filters) -> bool:
    on_cudnn = job.target.device.type == "cuda" and torch.backends.cudnn.is_available() and not torch.version.hip
    return bool(on_cudnn and job.activation == Activation("relu"))


def convolution(job: Filters, shape: Shape) -> Kernel:
    (weight, bias), geometry = job.once(portable.channels_last_weights), job.geometry
    # Given no bias, torch would make one of zeros at every call.
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    rest = (bias, geometry.stride, geometry.pad, geometry.dilation, job.groups)

    def run(images: Tensor, residual: Tensor | None = None) -> Tensor:
        images = portable.channels_last(images, weight.dtype)
        if residual is None:
            return torch.cudnn_convolution_relu(images, weight, *rest)
        return torch.cudnn_convolution_add_relu(
            images, weight, portable.channels_last(residual, weight.dtype), 1, *rest
        )

    return run
