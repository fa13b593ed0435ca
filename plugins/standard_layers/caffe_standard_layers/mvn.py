"""Mean and variance normalisation."""

import math

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl


class MVNParams(Params):
    normalize_variance: bool = Field(True, description="False only subtracts the mean.")
    across_channels: bool = Field(False, description="Take statistics over a whole item, not over each channel.")
    eps: float = Field(1e-9, description="Added to the standard deviation.")


class MVN(Layer[MVNParams]):
    """`(x - mean) / (std + eps)` for each item and channel. The top's shape is padded with 1s to four axes."""

    def reshape(self, bottom: Shape) -> Shape:
        if len(bottom) > 4:
            raise ShapeError(f"needs a bottom with at most 4 axes, not of shape {bottom}")
        return (*bottom, 1, 1, 1, 1)[:4]

    def forward(self, bottom: Tensor) -> Tensor:
        images = bottom.reshape(self.reshape(tuple(bottom.shape)))
        axes = (1, 2, 3) if self.params.across_channels else (2, 3)
        centred = images - images.mean(axes, keepdim=True)
        if not self.params.normalize_variance:
            return centred
        # Unlike a square root, a norm has a gradient at zero.
        norm: Tensor = torch.linalg.vector_norm(centred, dim=axes, keepdim=True)
        return centred / (norm / math.sqrt(math.prod(images.shape[axes[0] :])) + self.params.eps)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [MVN]
