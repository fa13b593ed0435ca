"""The two layers named BN. The fields of `bn_param` tell them apart."""

from typing import Literal, Self

from pydantic import Field, model_validator
from torch import Tensor

from caffe_core import ChannelAffine, Elementwise, Filler, LayerClass, Params, Pass, Shape, Trait, Weight, hookimpl
from caffe_fork_layers.common.statistics import applied, channels_of, follow, moments, standardising
from caffe_standard_layers.common.engine import Engine
from caffe_standard_layers.tuning.affines import MERGE_AFFINES


class SegNetBNParams(Params):
    block = "bn_param"

    scale_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    shift_filler: Filler | None = Field(None, description="Constant 0 if not given.")
    bn_mode: Literal["LEARN", "INFERENCE"] = Field("LEARN", description="LEARN normalises first, in either phase.")


class SegNetBN(Elementwise[SegNetBNParams]):
    """SegNet's and ENet's: `x * scale + shift`, under LEARN after normalising by the batch's statistics (eps 1e-9).

    Blobs: the scale and the shift, each (1, C, 1, 1).
    """

    type_name = "BN"

    def setup(self) -> None:
        self.mixes_items = self.params.bn_mode == "LEARN"

    def weights(self, bottom: Shape) -> list[Weight]:
        shape = (1, channels_of(bottom), 1, 1)
        return [Weight(shape, self.params.scale_filler), Weight(shape, self.params.shift_filler)]

    def forward(self, bottom: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        if self.params.bn_mode == "LEARN":
            return applied(standardising(*moments(bottom), 1e-9, scale, shift), bottom)
        return applied(ChannelAffine(scale, shift), bottom)

    def trait(self, rank: int, scale: Tensor, shift: Tensor) -> Trait | None:
        return None if self.params.bn_mode == "LEARN" else ChannelAffine(scale.flatten(), shift.flatten())


class PSPNetBNParams(Params):
    block = "bn_param"

    slope_filler: Filler | None = Field(None, description="For the scale. Constant 0 if not given.")
    bias_filler: Filler | None = Field(None, description="For the shift. Constant 0 if not given.")
    momentum: float = Field(0.9, description="How much of the stored statistics each batch keeps.")
    eps: float = Field(1e-5, ge=0, description="Added to the variance.")
    frozen: bool = Field(False, description="Use the stored statistics in training too, and learn nothing.")
    engine: Engine = "DEFAULT"

    @model_validator(mode="after")
    def _is_meant(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("an empty bn_param means SegNet's BN")
        return self


class PSPNetBN(Elementwise[PSPNetBNParams]):
    """PSPNet's and TSN's: `scale * (x - mean) / sqrt(variance + eps) + shift`.

    Blobs: the scale, the shift, the mean and the variance, each (1, C, 1, 1).
    """

    type_name = "BN"

    def setup(self) -> None:
        self.stateful = self.context.training and not self.params.frozen

    def weights(self, bottom: Shape) -> list[Weight]:
        shape, params = (1, channels_of(bottom), 1, 1), self.params
        affine = [Weight(shape, each, learned=not params.frozen) for each in (params.slope_filler, params.bias_filler)]
        return [*affine, Weight(shape, learned=False), Weight(shape, default=float(params.frozen), learned=False)]

    def forward(self, bottom: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        statistics = moments(bottom) if self.stateful else (mean, variance)
        if self.stateful:
            for stored, latest in zip((mean, variance), statistics, strict=True):
                follow(stored, latest, self.params.momentum)
        return applied(standardising(*statistics, self.params.eps, scale, shift), bottom)

    def trait(self, rank: int, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Trait | None:
        return standardising(mean, variance, self.params.eps, scale, shift)


@hookimpl
def caffe_passes() -> list[Pass]:
    return [MERGE_AFFINES]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [SegNetBN, PSPNetBN]
