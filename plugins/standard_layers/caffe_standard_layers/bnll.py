"""The binomial normal log likelihood, better known as softplus."""

from torch import Tensor
from torch.nn import functional

from caffe_core import Blocks, Elementwise, LayerClass, hookimpl


class BNLL(Elementwise[Blocks]):
    """`log(1 + exp(x))`."""

    accepts_half = True

    def forward(self, bottom: Tensor) -> Tensor:
        return functional.softplus(bottom)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [BNLL]
