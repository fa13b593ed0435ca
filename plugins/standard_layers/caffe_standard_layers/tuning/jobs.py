"""What a fused step has to compute, apart from how."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from caffe_core import Activation, ChannelAffine, Shape, Target
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.tuning.epilogue import fold
from caffe_standard_layers.tuning.kernels import BySize, FirstSizes, Kernel
from caffe_standard_layers.tuning.precompiled import Precompiler

T = TypeVar("T")


@dataclass(frozen=True)
class Product:
    """`activation(affine(weight · x + bias) + residual)`. A kernel takes x, and the residual if there is one."""

    weight: Tensor
    """With the outputs on its first axis."""
    bias: Tensor | None
    affine: ChannelAffine | None
    activation: Activation | None
    target: Target
    packed: dict[Hashable, Any] = field(default_factory=dict, init=False)
    """The forms of the weights that kernels have made, for those of other sizes to share."""

    def folded(self) -> tuple[Tensor, Tensor | None]:
        """Made anew at each call, so that only packed forms stay in memory."""
        weight, bias = fold(self.weight, self.bias, self.affine)
        return weight.to(self.target.dtype), None if bias is None else bias.to(self.target.dtype)

    def once(self, pack: Callable[..., T], *settings: Hashable) -> T:
        """`pack(self, *settings)`, remembered."""
        if (pack, settings) not in self.packed:
            self.packed[pack, settings] = pack(self, *settings)
        result: T = self.packed[pack, settings]
        return result


@dataclass(frozen=True)
class Filters(Product):
    """A product that slides over the height and width of a batch of images."""

    geometry: Geometry
    groups: int
    precompiler: Precompiler = field(default_factory=Precompiler, init=False)
    first_sizes: FirstSizes = field(default_factory=FirstSizes, init=False)


J = TypeVar("J", bound=Product)


class Fused(BySize):
    """The step for a job, which a later pass may still give other kernels."""

    def __init__(self, job: J, prepare: Callable[[J, Shape], Kernel]) -> None:
        super().__init__(partial(prepare, job))
        self.job: Product = job
