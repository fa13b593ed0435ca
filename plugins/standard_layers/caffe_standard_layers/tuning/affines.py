"""Makes one step of a run of BatchNorm, Scale and Bias that follows no convolution, with its activation."""

from functools import partial

import torch
from torch import Tensor

from caffe_core import Activation, ChannelAffine, Pass, Plan, Shape, Stage, Target
from caffe_standard_layers.common.filters import POINTWISE
from caffe_standard_layers.tuning import onednn
from caffe_standard_layers.tuning.epilogue import find_epilogue, finish
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import BySize, Kernel

# With fewer, these are the pixels of an input, which 16 bits would round before their mean is taken off.
_FEWEST_CHANNELS = 8


def _merge_affines(plan: Plan) -> None:
    for step in plan:
        if isinstance(first := plan.trait(step), ChannelAffine):
            epilogue = find_epilogue(plan, step, sums=False)
            affine = first.then(epilogue.affine or ChannelAffine())
            run = _kernel(affine, epilogue.activation, plan.shapes[step.outputs[0]], plan.target)
            plan.fuse(epilogue.steps, run, epilogue.inputs, accepts_half=isinstance(run, BySize))


def _kernel(affine: ChannelAffine, activation: Activation | None, shape: Shape, target: Target) -> Kernel:
    scale, shift = (_lined_up(each, len(shape), target.device) for each in (affine.scale, affine.shift))
    plain = partial(_apply, scale, shift, activation)
    if len(shape) != 4 or scale.numel() < _FEWEST_CHANNELS or not onednn.serves(target):
        return plain
    # As a depthwise filter it takes one pass over the images in place of three.
    job = Filters(torch.ones_like(scale)[..., None], None, affine, activation, target, POINTWISE, len(scale))
    return BySize(lambda size: plain if 0 in size else onednn.convolution(job, size))


def _lined_up(values: Tensor | float, rank: int, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values, dtype=torch.float32, device=device)
    return tensor.view(-1, *(1,) * (rank - 2)) if tensor.ndim else tensor


def _apply(scale: Tensor, shift: Tensor, activation: Activation | None, bottom: Tensor) -> Tensor:
    return finish((bottom * scale).add_(shift), None, activation)


MERGE_AFFINES = Pass(_merge_affines, Stage.LOWER)
