"""The rectifier with a learned slope."""

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Activation, Filler, Layer, LayerClass, Params, Shape, ShapeError, Trait, Weight, hookimpl


class PReLUParams(Params):
    block = "prelu_param"

    filler: Filler | None = Field(None, description="For the slopes. Constant 0.25 if not given.")
    channel_shared: bool = Field(False, description="One slope for all channels.")


class PReLU(Layer[PReLUParams]):
    """`x` above zero, otherwise `slope * x`. Blob: the slopes (C), or () under `channel_shared`.

    From He, Zhang, Ren and Sun, "Delving Deep into Rectifiers" (2015).
    """

    itemwise = True
    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        if len(bottom) < 2:
            raise ShapeError(f"needs a bottom with at least 2 axes, not of shape {bottom}")
        return bottom

    def weights(self, bottom: Shape) -> list[Weight]:
        return [Weight(() if self.params.channel_shared else bottom[1:2], self.params.filler, default=0.25)]

    def forward(self, bottom: Tensor, slopes: Tensor) -> Tensor:
        return torch.prelu(bottom, slopes if slopes.dtype is bottom.dtype else slopes.to(bottom.dtype))

    def trait(self, rank: int, slopes: Tensor) -> Trait | None:
        return Activation("leaky_relu", (float(slopes),)) if slopes.numel() == 1 and not slopes.is_meta else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [PReLU]
