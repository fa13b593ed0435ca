"""The exponential linear unit."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caffe_core import Elementwise, LayerClass, Params, hookimpl


class ELUParams(Params):
    alpha: float = Field(1, description="How far below zero the top can go.")


class ELU(Elementwise[ELUParams]):
    """`x` above zero, otherwise `alpha (exp(x) - 1)`.

    From Clevert, Unterthiner and Hochreiter, "Fast and Accurate Deep Network Learning by Exponential Linear
    Units" (2015).
    """

    itemwise = True
    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return functional.elu(bottom, self.params.alpha)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ELU]
