"""Tops that come from fillers."""

from typing import TypeVar

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from caffe_core import BlobShape, Filler, Layer, LayerClass, ParameterError, Params, Shape, at_least, hookimpl

T = TypeVar("T")

_OLD_SIZES = ("num", "channels", "height", "width")


class DummyDataParams(Params):
    shape: list[BlobShape] = Field([], description="One for each top, or one for all.")
    data_filler: list[Filler] = Field([], description="One for each top, or one for all. By default zeros.")
    num: list[NonNegativeInt] = Field([], description="With the next three, the old way to give shapes.")
    channels: list[NonNegativeInt] = Field([], description="See num.")
    height: list[NonNegativeInt] = Field([], description="See num.")
    width: list[NonNegativeInt] = Field([], description="See num.")


class DummyData(Layer[DummyDataParams]):
    """Fills each top from its filler. Random fillers draw anew in each pass."""

    bottoms = 0
    tops = at_least(1)

    def setup(self) -> None:
        sizes = {name: getattr(self.params, name) for name in _OLD_SIZES}
        if not any(sizes.values()):
            self._shapes = [tuple(shape.dim) for shape in self._for_each_top("shape", self.params.shape)]
        elif self.params.shape:
            raise ParameterError("give shape or num, channels, height and width, not both")
        else:
            self._shapes = list(zip(*map(self._for_each_top, sizes, sizes.values()), strict=True))
        self._fillers = self._for_each_top("data_filler", self.params.data_filler or [Filler()])
        self._fills = [self.context.find_filler(filler.type) for filler in self._fillers]
        self.random = any(filler.type != "constant" for filler in self._fillers)

    def reshape(self) -> list[Shape]:
        return self._shapes

    def forward(self) -> list[Tensor]:
        tops = [torch.empty(shape, dtype=torch.float32, device=self.context.device) for shape in self._shapes]
        for top, fill, filler in zip(tops, self._fills, self._fillers, strict=True):
            fill(top, filler)
        return tops

    def _for_each_top(self, field: str, given: list[T]) -> list[T]:
        if len(given) not in (1, self.context.tops):
            raise ParameterError(f"has {len(given)} {field} for {self.context.tops} top(s); give one, or one for each")
        return given * (self.context.tops // len(given))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [DummyData]
