"""Multiplication by a blob that covers some of the bottom's axes."""

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import ChannelAffine, Filler, Layer, LayerClass, Pass, Shape, Trait, Weight, between, hookimpl
from caffe_standard_layers.common.operand import OperandParams
from caffe_standard_layers.tuning.affines import MERGE_AFFINES


class ScaleParams(OperandParams):
    block = "scale_param"

    filler: Filler | None = Field(None, description="For a learned scale. Constant 1 if not given.")
    bias_term: bool = Field(False, description="Whether to add a learned bias of the scale's shape.")
    bias_filler: Filler | None = Field(None, description="Constant 0 if not given.")


class Scale(Layer[ScaleParams]):
    """`x * scale + bias`. The scale is a second bottom, or else learned.

    Blobs: the scale, if there is one bottom; then the bias, under `bias_term`.
    """

    bottoms = between(1, 2)
    accepts_half = True

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.context.bottoms == 2 and self.params.axis == 0 and not self.params.bias_term

    def reshape(self, bottom: Shape, scale: Shape | None = None) -> Shape:
        self.params.operand_shape(bottom, scale)
        return bottom

    def weights(self, bottom: Shape, scale: Shape | None = None) -> list[Weight]:
        shape = self.params.operand_shape(bottom, scale)
        learned = [Weight(shape, self.params.filler, default=1)] if scale is None else []
        return [*learned, Weight(shape, self.params.bias_filler)] if self.params.bias_term else learned

    def forward(self, bottom: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
        scale = self.params.lined_up(scale, bottom)
        return bottom * scale if bias is None else torch.addcmul(self.params.lined_up(bias, bottom), bottom, scale)

    def trait(self, rank: int, *weights: Tensor) -> Trait | None:
        learned = self.context.bottoms == 1
        return ChannelAffine(*weights) if learned and self.params.is_per_channel(weights[0], rank) else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Scale]


@hookimpl
def caffe_passes() -> list[Pass]:
    return [MERGE_AFFINES]
