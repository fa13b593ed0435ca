"""A sum over trailing axes."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, NumberedFrom, Params, Shape, axis_of, hookimpl


class ReductionParams(Params):
    operation: Annotated[Literal["SUM", "ASUM", "SUMSQ", "MEAN"], NumberedFrom(1)] = Field(
        "SUM", description="The sum of values, of absolute values or of squares, or the mean."
    )
    axis: int = Field(0, description="The first axis to reduce; all later ones are reduced too.")
    coeff: float = Field(1, description="Multiplies the result.")


class Reduction(Layer[ReductionParams]):
    """Reduces all axes from `axis` on, and multiplies by `coeff`."""

    def reshape(self, bottom: Shape) -> Shape:
        return bottom[: axis_of(bottom, self.params.axis)]

    def forward(self, bottom: Tensor) -> Tensor:
        operation, values = self.params.operation, bottom.flatten(self.params.axis)
        terms = values.abs() if operation == "ASUM" else values.square() if operation == "SUMSQ" else values
        return (terms.mean(-1) if operation == "MEAN" else terms.sum(-1)) * self.params.coeff


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Reduction]
