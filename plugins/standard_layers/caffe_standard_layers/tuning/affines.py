"""Makes one step of a run of BatchNorm, Scale and Bias that follows no convolution, with its activation."""

from functools import partial

import torch
from torch import Tensor

from caffe_core import Activation, ChannelAffine, Pass, Plan, Stage
from caffe_standard_layers.common.filters import POINTWISE
from caffe_standard_layers.tuning import onednn
from caffe_standard_layers.tuning.epilogue import find_epilogue, finish
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import BySize, Kernel

_FEWEST_CHANNELS = 8  # to fill a vector


def _merge_affines(plan: Plan) -> None:
    for step in plan:
        if isinstance(first := plan.trait(step), ChannelAffine):
            epilogue = find_epilogue(plan, step, sums=False)
            affine = first.then(epilogue.affine or ChannelAffine())
            shape, target = plan.shapes[step.outputs[0]], plan.target
            scale, shift = (_lined_up(each, len(shape), target.device) for each in (affine.scale, affine.shift))
            run = partial(_apply, scale, shift, epilogue.activation)
            if is_filter := len(shape) == 4 and scale.numel() >= _FEWEST_CHANNELS and onednn.serves(target):
                ones = torch.ones_like(scale)[..., None]
                job = Filters(ones, None, affine, epilogue.activation, target, POINTWISE, len(ones))
                run = partial(_filter, BySize(partial(onednn.convolution, job)), run, target.dtype)
            plan.fuse(epilogue.steps, run, epilogue.inputs, accepts_half=is_filter)


def _lined_up(values: Tensor | float, rank: int, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values, dtype=torch.float32, device=device)
    return tensor.view(-1, *(1,) * (rank - 2)) if tensor.ndim else tensor


def _apply(scale: Tensor, shift: Tensor, activation: Activation | None, bottom: Tensor) -> Tensor:
    return finish((bottom * scale).add_(shift), None, activation)


def _filter(depthwise: Kernel, plain: Kernel, dtype: torch.dtype, images: Tensor) -> Tensor:
    """With channels last, a depthwise filter takes one pass over the images in place of three.

    It must not round them first, since their mean may be far larger than their spread.
    """
    return depthwise(images) if images.dtype is dtype and images.stride(1) == 1 and images.numel() else plain(images)


MERGE_AFFINES = Pass(_merge_affines, Stage.LOWER)
