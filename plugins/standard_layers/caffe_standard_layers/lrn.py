"""Local response normalisation."""

from functools import partial
from typing import Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Params, Pass, Plan, Shape, Stage, hookimpl, require_axes, triton_serves
from caffe_standard_layers.common.engine import Engine


class LRNParams(Params):
    local_size: int = Field(5, gt=0, lt=2**15, description="The window's length in channels, or its side; odd.")
    alpha: float = Field(1, description="The factor of the mean square.")
    beta: float = Field(0.75, description="The exponent.")
    k: float = Field(1, description="The constant, across channels. Within a channel it is always 1.")
    norm_region: Literal["ACROSS_CHANNELS", "WITHIN_CHANNEL"] = Field("ACROSS_CHANNELS", description="The window.")
    engine: Engine = "DEFAULT"

    @field_validator("local_size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("must be odd")
        return size


class LRN(Layer[LRNParams]):
    """`x (k + alpha mean(x^2))^-beta`, with the mean over a window centred on x and padded with zeros.

    From Krizhevsky, Sutskever and Hinton, "ImageNet Classification with Deep Convolutional Neural Networks" (2012).
    """

    itemwise = True

    def reshape(self, bottom: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        return bottom

    def forward(self, bottom: Tensor) -> Tensor:
        params, size = self.params, self.params.local_size
        if params.norm_region == "WITHIN_CHANNEL":
            base = 1 + params.alpha * functional.avg_pool2d(bottom * bottom, size, 1, size // 2)
        else:
            share = params.alpha / size
            base = torch.addcmul(bottom.new_full((), params.k), bottom, bottom, value=share)
            for distance in range(1, min(size // 2 + 1, bottom.shape[1])):
                lower, upper = bottom[:, :-distance], bottom[:, distance:]
                base[:, distance:].addcmul_(lower, lower, value=share)
                base[:, :-distance].addcmul_(upper, upper, value=share)
        if params.beta == 0.75:  # as nearly always; two roots take a third of the time of a power
            root = base.rsqrt_()
            return (bottom * root).div_(root.rsqrt())
        return bottom * base.pow(-params.beta)


def _lower_to_triton(plan: Plan) -> None:
    if not triton_serves(plan.target.device):
        return
    from caffe_standard_layers.tuning.gpu import lrn

    for step, layer in plan.steps_of(LRN):
        params = layer.params
        if params.norm_region == "ACROSS_CHANNELS" and params.local_size <= lrn.LARGEST_WINDOW and params.k > 0:
            run = partial(lrn.across_channels, params.local_size, params.alpha, params.beta, params.k)
            plan.fuse([step], run, step.inputs, accepts_half=True)


@hookimpl
def caffe_passes() -> list[Pass]:
    return [Pass(_lower_to_triton, Stage.LOWER)]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [LRN]
