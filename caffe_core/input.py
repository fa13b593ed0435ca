"""The one layer type of the core, which declares a net's interface."""

from pydantic import Field
from torch import Tensor

from caffe_core.errors import ParameterError
from caffe_core.layer import Layer, LayerClass, P, Tops, at_least
from caffe_core.params import BlobShape, Params
from caffe_core.registry.hookspecs import hookimpl
from caffe_core.shapes import Shape
from caffe_core.traits import Identity, Trait


class Fed(Layer[P]):
    """A layer whose tops the caller supplies. `reshape` and `forward` take what was supplied."""

    bottoms = 0
    tops = at_least(1)

    def declared_shapes(self) -> list[Shape]:
        """The shape of each top until the caller supplies another."""
        raise NotImplementedError

    def reshape(self, *fed: Shape) -> list[Shape]:
        return list(fed)

    def forward(self, *fed: Tensor) -> Tops:
        return fed

    def trait(self, rank: int) -> Trait | None:
        return Identity()


class InputParams(Params):
    shape: list[BlobShape] = Field([], description="One shape for each top, or one for all.")


class Input(Fed[InputParams]):
    """Names the blobs that `forward` takes. Each call may bring them in another size."""

    def declared_shapes(self) -> list[Shape]:
        shapes, tops = [tuple(shape.dim) for shape in self.params.shape], self.context.tops
        if len(shapes) not in (1, tops):
            raise ParameterError(
                f"input_param has {len(shapes)} shapes for {tops} top(s); "
                "give each a shape { dim: ... }, or give one for all"
            )
        return shapes * (tops // len(shapes))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Input]
