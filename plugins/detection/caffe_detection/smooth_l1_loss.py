"""The loss for the offsets of boxes."""

import math

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, between, hookimpl


class SmoothL1LossParams(Params):
    sigma: PositiveFloat = Field(1, description="The loss turns from square to linear at 1 / sigma^2.")


class SmoothL1Loss(Layer[SmoothL1LossParams]):
    """`sum(outside * f(inside * (a - b))) / N`, for a batch of N.

    `f(d)` is `(sigma d)^2 / 2` where `|d| < 1 / sigma^2`, and elsewhere `|d| - 0.5 / sigma^2`. Bottoms: a, b, and
    optionally the inside and then the outside weights, which get no gradient. From Girshick, "Fast R-CNN" (2015).
    """

    bottoms = between(2, 4)

    def reshape(self, *bottoms: Shape) -> Shape:
        if not bottoms[0] or len({(shape[:1], math.prod(shape)) for shape in bottoms}) > 1:
            raise ShapeError(f"needs batches of the same size, not of shapes {', '.join(map(str, bottoms))}")
        return ()

    def forward(self, first: Tensor, second: Tensor, *weights: Tensor) -> Tensor:
        factors: list[Tensor | int] = [weight.detach().reshape(first.shape) for weight in weights]
        inside, outside = (*factors, 1, 1)[:2]
        error = (first - second.reshape(first.shape)) * inside
        terms = functional.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=self.params.sigma**-2)
        return (terms * outside).sum() / max(len(first), 1)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [SmoothL1Loss]
