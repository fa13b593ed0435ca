"""SSD's L2 normalisation."""

from pydantic import Field
from torch import Tensor

from caffe_core import Filler, Layer, LayerClass, Params, Shape, ShapeError, Weight, hookimpl


class NormParams(Params):
    across_spatial: bool = Field(True, description="Take one norm over the whole item, not one at each position.")
    scale_filler: Filler | None = Field(None, description="Constant 1 if not given.")
    channel_shared: bool = Field(True, description="Learn one scale for all channels.")
    eps: float = Field(1e-10, ge=0, description="Added under the root.")


class Normalize(Layer[NormParams]):
    """`scale * x / sqrt(sum(x^2) + eps)`, summed over the channels or over the whole item.

    Blob: the scale (C), with no axes if it is shared. From Liu et al., "ParseNet" (2015).
    """

    itemwise = True

    def reshape(self, bottom: Shape) -> Shape:
        if len(bottom) < 2:
            raise ShapeError(f"needs a bottom with a batch and channels, not of shape {bottom}")
        return bottom

    def weights(self, bottom: Shape) -> list[Weight]:
        return [Weight(() if self.params.channel_shared else bottom[1:2], self.params.scale_filler, default=1)]

    def forward(self, bottom: Tensor, scale: Tensor) -> Tensor:
        axes = list(range(1, bottom.ndim if self.params.across_spatial else 2))
        unit = bottom * (bottom.square().sum(axes, keepdim=True) + self.params.eps).rsqrt()
        return unit * scale.reshape(-1, *(1,) * (bottom.ndim - 2))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Normalize]
