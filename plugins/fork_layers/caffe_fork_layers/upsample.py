"""The two layers named Upsample. The number of bottoms tells them apart."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, as_indices, hookimpl, require_axes


class NearestUpsampleParams(Params):
    block = "upsample_param"

    scale: PositiveInt = Field(1, description="The factor for the height and the width.")


class NearestUpsample(Layer[NearestUpsampleParams]):
    """That of the YOLO ports: repeats each value `scale` times down and across."""

    itemwise = True
    type_name = "Upsample"
    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        return *bottom[:2], *(side * self.params.scale for side in bottom[2:])

    def forward(self, bottom: Tensor) -> Tensor:
        # Plain "nearest" samples at the cells' very edges, where rounding can pick the neighbour.
        return functional.interpolate(bottom, self.reshape(tuple(bottom.shape))[2:], mode="nearest-exact")


class UnpoolingParams(Params):
    block = "upsample_param"

    scale: PositiveInt = Field(2, description="The factor for the height and the width.")
    scale_h: PositiveInt | None = Field(None, description="With scale_w, in place of scale.")
    scale_w: PositiveInt | None = Field(None, description="With scale_h, in place of scale.")
    pad_out_h: bool = Field(False, description="Take one row off the top, for a height that was odd.")
    pad_out_w: bool = Field(False, description="Take one column off.")
    upsample_h: PositiveInt | None = Field(None, description="With upsample_w, the top's size outright.")
    upsample_w: PositiveInt | None = Field(None, description="With upsample_h, the top's size outright.")

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        for prefix in ("scale", "upsample"):
            if len(self.model_fields_set & {f"{prefix}_h", f"{prefix}_w"}) == 1:
                raise ValueError(f"give both {prefix}_h and {prefix}_w")
        return self

    def enlarged(self, height: int, width: int) -> tuple[int, int]:
        return (
            self.upsample_h or height * (self.scale_h or self.scale) - self.pad_out_h,
            self.upsample_w or width * (self.scale_w or self.scale) - self.pad_out_w,
        )


class Unpooling(Layer[UnpoolingParams]):
    """SegNet's and ENet's: puts each value where the second bottom, a MAX Pooling's second top, says. The rest is 0.

    From Badrinarayanan et al., "SegNet" (2017).
    """

    itemwise = True
    type_name = "Upsample"
    bottoms = 2

    def reshape(self, bottom: Shape, mask: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        if mask != bottom:
            raise ShapeError(f"the values and the mask need one shape, but they have {bottom} and {mask}")
        return *bottom[:2], *self.params.enlarged(*bottom[2:])

    def forward(self, bottom: Tensor, mask: Tensor) -> Tensor:
        batch, channels, height, width = self.reshape(tuple(bottom.shape), tuple(mask.shape))
        values, places = (each.flatten(2).mT for each in (bottom, mask))
        places = as_indices(places, height * width, "the mask's position", self.context.place)
        top = bottom.new_zeros(batch, height * width, channels).scatter_(1, places, values)
        return top.view(batch, height, width, channels).permute(0, 3, 1, 2)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [NearestUpsample, Unpooling]
