"""What a fused step has to compute, apart from how."""

from dataclasses import dataclass

from torch import Tensor

from caffe_core import Activation, ChannelAffine, Target
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning.epilogue import fold


@dataclass(frozen=True)
class Product:
    """`activation(affine(weight · x + bias) + residual)`. A kernel takes x, and the residual if there is one."""

    weight: Tensor
    """With the outputs on its first axis."""
    bias: Tensor | None
    affine: ChannelAffine | None
    activation: Activation | None
    target: Target

    def folded(self) -> tuple[Tensor, Tensor | None]:
        """Made anew for each kernel, so that only packed copies stay in memory."""
        weight, bias = fold(self.weight, self.bias, self.affine)
        return weight.to(self.target.dtype), None if bias is None else bias.to(self.target.dtype)


@dataclass(frozen=True)
class Filters(Product):
    """A product that slides over the height and width of a batch of images."""

    geometry: Geometry
    groups: int
