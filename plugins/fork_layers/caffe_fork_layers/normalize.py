"""The normalisation of happynear's fork, which face recognisers use."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Params, Shape, ShapeError, between, hookimpl

_EPS = 1e-6


class NormalizeParams(Params):
    normalize_type: Literal["L2", "L1"] = Field("L2", description="The norm to divide by.")


class NormalizeBlocks(Blocks):
    normalize_param: NormalizeParams = Field(description="Without it, SSD's Normalize is meant.")


class Normalize(Layer[NormalizeBlocks]):
    """`x / sqrt(sum(x^2) + 1e-6)`, or `x / (sum(|x|) + 1e-6)`, summed over the channels. It has no blob.

    A second top holds the divisors. The tops' shapes are padded on the right to four axes.
    From Wang et al., "NormFace" (2017).
    """

    tops = between(1, 2)

    def reshape(self, bottom: Shape) -> list[Shape]:
        if not 2 <= len(bottom) <= 4:
            raise ShapeError(f"needs a bottom with 2 to 4 axes, not of shape {bottom}")
        top = (*bottom, 1, 1)[:4]
        return [top, (top[0], 1, *top[2:])][: self.context.tops]

    def forward(self, bottom: Tensor) -> list[Tensor]:
        bottom = bottom.reshape((*bottom.shape, 1, 1)[:4])
        if self.params.normalize_param.normalize_type == "L1":
            norm = bottom.abs().sum(1, keepdim=True) + _EPS
        else:
            norm = (bottom.square().sum(1, keepdim=True) + _EPS).sqrt()
        return [bottom / norm, norm][: self.context.tops]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Normalize]
