"""Limits on each value."""

from pydantic import Field
from torch import Tensor

from caffe_core import Activation, Elementwise, LayerClass, Params, Trait, hookimpl


class ClipParams(Params):
    min: float = Field(description="The lower limit.")
    max: float = Field(description="The upper limit.")


class Clip(Elementwise[ClipParams]):
    """`max(min, min(x, max))`. A value exactly on a limit still passes its gradient."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return bottom.clamp(max=self.params.max).clamp(min=self.params.min)

    def trait(self, rank: int) -> Trait | None:
        low, high = self.params.min, self.params.max
        return Activation("hardtanh", (low, high)) if low <= high else None


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Clip]
