"""Holds a convolution's kernel against the same sum in double precision."""

import torch
from torch.nn import functional

from caffe_core import Activation, ChannelAffine, Target
from caffe_standard_layers.tuning.jobs import Filters
from tests.building import assert_near

RELU, CPU = Activation("relu"), Target()
TOLERANCES = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 3e-3, "bf16": 3e-2}


def check_kernel(prepare, shape, outputs, geometry, groups=1, activation=RELU, residual=False, target=CPU):
    x = torch.randn(shape, device=target.device)
    weight = torch.randn(outputs, shape[1] // groups, *geometry.kernel, device=target.device)
    weight /= weight[0].numel() ** 0.5
    bias, scale, shift = torch.randn(3, outputs, device=target.device)
    window = (geometry.stride, geometry.pad, geometry.dilation, groups)
    exact = functional.conv2d(x.double(), weight.double(), bias.double(), *window)
    exact = exact * scale.view(-1, 1, 1) + shift.view(-1, 1, 1)
    others = [torch.randn(exact.shape, device=target.device)] if residual else []
    exact = getattr(functional, activation.name)(exact + sum(others), *activation.arguments)
    job = Filters(weight, bias, ChannelAffine(scale, shift), activation, target, geometry, groups)
    kernel = prepare(job, shape)
    for _ in range(3 if x.is_cpu else 1):  # there a kernel may change once it has been used
        assert_near(kernel(x, *others).double(), exact, TOLERANCES[target.precision])
