"""The squared distance between two blobs."""

from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, hookimpl
from caffe_standard_layers.common.loss import check_pair, per_item


class EuclideanLoss(Layer[Blocks]):
    """`sum((a - b)^2) / 2N`, for a batch of N."""

    bottoms = 2

    def reshape(self, first: Shape, second: Shape) -> Shape:
        check_pair(first, second)
        return ()

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return per_item((first - second.reshape(first.shape)).square()) / 2


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [EuclideanLoss]
