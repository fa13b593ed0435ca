"""Addition of a blob that covers some of the bottom's axes."""

from pydantic import Field
from torch import Tensor

from caffe_core import ChannelAffine, Filler, Layer, LayerClass, Pass, Shape, Trait, Weight, between, hookimpl
from caffe_standard_layers.common.operand import OperandParams
from caffe_standard_layers.tuning.affines import MERGE_AFFINES


class BiasParams(OperandParams):
    block = "bias_param"

    filler: Filler | None = Field(None, description="For a learned bias. Constant 0 if not given.")


class Bias(Layer[BiasParams]):
    """`x + bias`. The bias is a second bottom, or else the layer's one blob."""

    bottoms = between(1, 2)
    accepts_half = True

    def reshape(self, bottom: Shape, bias: Shape | None = None) -> Shape:
        self.params.operand_shape(bottom, bias)
        return bottom

    def weights(self, bottom: Shape, bias: Shape | None = None) -> list[Weight]:
        return [Weight(self.params.operand_shape(bottom, None), self.params.filler)] if bias is None else []

    def forward(self, bottom: Tensor, bias: Tensor) -> Tensor:
        return bottom + self.params.lined_up(bias, bottom)

    def trait(self, rank: int, bias: Tensor | None = None) -> Trait | None:
        return ChannelAffine(shift=bias) if bias is not None and self.params.is_per_channel(bias, rank) else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Bias]


@hookimpl
def caffe_passes() -> list[Pass]:
    return [MERGE_AFFINES]
