"""Cutting a blob to the size of another."""

from pydantic import Field, NonNegativeInt
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, axis_of, hookimpl


class CropParams(Params):
    axis: int = Field(2, description="The first axis to crop; all later ones are cropped too.")
    offset: list[NonNegativeInt] = Field([], description="Where to start: one value, or one per cropped axis.")


class Crop(Layer[CropParams]):
    """Cuts the first bottom to the second's size. Only the second's shape is used."""

    bottoms = 2
    accepts_half = True

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.params.axis > 0

    def reshape(self, bottom: Shape, reference: Shape) -> Shape:
        axis, given = axis_of(bottom, self.params.axis), len(self.params.offset)
        if len(bottom) != len(reference):
            raise ShapeError(f"needs bottoms with the same number of axes, not of shapes {bottom} and {reference}")
        if given not in (0, 1, len(bottom) - axis):
            raise ShapeError(f"needs one offset, or one for each of the {len(bottom) - axis} cropped axes, not {given}")
        for at, offset in self._offsets(len(bottom)):
            if offset + reference[at] > bottom[at]:
                raise ShapeError(f"cannot cut {reference[at]} at offset {offset} out of axis {at} of {bottom}")
        return (*bottom[:axis], *reference[axis:])

    def forward(self, bottom: Tensor, reference: Tensor) -> Tensor:
        for axis, offset in self._offsets(bottom.ndim):
            bottom = bottom.narrow(axis, offset, reference.shape[axis])
        return bottom

    def _offsets(self, rank: int) -> list[tuple[int, int]]:
        axes, offsets = range(self.params.axis % rank, rank), self.params.offset or [0]
        return list(zip(axes, offsets * (len(axes) // len(offsets)), strict=True))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Crop]
