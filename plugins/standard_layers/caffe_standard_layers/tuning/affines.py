"""Makes one step of a run of BatchNorm, Scale and Bias that follows no convolution, with its activation."""

from functools import partial

import torch
from torch import Tensor

from caffe_core import Activation, ChannelAffine, Pass, Plan, Stage
from caffe_standard_layers.tuning.epilogue import find_epilogue, finish


def _merge_affines(plan: Plan) -> None:
    for step in plan:
        if isinstance(first := plan.trait(step), ChannelAffine):
            epilogue = find_epilogue(plan, step, sums=False)
            affine = first.then(epilogue.affine or ChannelAffine())
            trailing = (1,) * (len(plan.shapes[step.outputs[0]]) - 2)
            scale, shift = (_lined_up(each, trailing, plan.target.device) for each in (affine.scale, affine.shift))
            plan.fuse(epilogue.steps, partial(_apply, scale, shift, epilogue.activation), epilogue.inputs)


def _lined_up(values: Tensor | float, trailing: tuple[int, ...], device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values, dtype=torch.float32, device=device)
    return tensor.view(-1, *trailing) if tensor.ndim else tensor


def _apply(scale: Tensor, shift: Tensor, activation: Activation | None, bottom: Tensor) -> Tensor:
    return finish((bottom * scale).add_(shift), None, activation)


MERGE_AFFINES = Pass(_merge_affines, Stage.LOWER)
