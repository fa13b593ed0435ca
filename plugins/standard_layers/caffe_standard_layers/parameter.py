"""A weight as a blob."""

from pydantic import Field
from torch import Tensor

from caffe_core import BlobShape, Layer, LayerClass, Params, Shape, Weight, hookimpl


class ParameterParams(Params):
    shape: BlobShape = Field(BlobShape(), description="The weight's shape.")


class Parameter(Layer[ParameterParams]):
    """Offers its one blob, which starts at zero and is learned, as its top."""

    bottoms = 0

    def reshape(self) -> Shape:
        return tuple(self.params.shape.dim)

    def weights(self) -> list[Weight]:
        return [Weight(self.reshape())]

    def forward(self, weight: Tensor) -> Tensor:
        return weight


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Parameter]
