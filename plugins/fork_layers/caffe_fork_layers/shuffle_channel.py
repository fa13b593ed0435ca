"""ShuffleNet's mixing of groups."""

from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl, require_axes


class ShuffleChannelParams(Params):
    group: PositiveInt = Field(1, description="The number of groups to interleave.")


class ShuffleChannel(Layer[ShuffleChannelParams]):
    """Views the channels as (group, C / group) and transposes them. From Zhang et al., "ShuffleNet" (2018)."""

    itemwise = True
    accepts_half = True

    def reshape(self, bottom: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        if bottom[1] % self.params.group:
            raise ShapeError(f"group {self.params.group} must divide the bottom's {bottom[1]} channels")
        return bottom

    def forward(self, bottom: Tensor) -> Tensor:
        return functional.channel_shuffle(bottom, self.params.group)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ShuffleChannel]
