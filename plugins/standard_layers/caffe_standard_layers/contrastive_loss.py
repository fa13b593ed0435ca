"""The loss of a siamese net."""

import math

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl
from caffe_standard_layers.common.labels import as_rows
from caffe_standard_layers.common.loss import check_pair, per_item


class ContrastiveLossParams(Params):
    margin: float = Field(1, description="The distance beyond which a dissimilar pair costs nothing.")
    legacy_version: bool = Field(False, description="A dissimilar pair costs max(margin - d^2, 0).")


class ContrastiveLoss(Layer[ContrastiveLossParams]):
    """`d^2` for a pair whose label is not 0, otherwise `max(margin - d, 0)^2`, summed and divided by 2N.

    d is the distance between the first two bottoms' items. From Hadsell, Chopra and LeCun, "Dimensionality Reduction
    by Learning an Invariant Mapping" (2006).
    """

    bottoms = 3

    def reshape(self, first: Shape, second: Shape, similar: Shape) -> Shape:
        check_pair(first, second)
        if math.prod(first[2:]) != 1 or math.prod(similar) != first[0]:
            raise ShapeError(f"needs N vectors twice and N labels, not shapes {first}, {second} and {similar}")
        return ()

    def forward(self, first: Tensor, second: Tensor, similar: Tensor) -> Tensor:
        rows, margin = as_rows(tuple(first.shape)), self.params.margin
        # Unlike a square root, a norm has a gradient at zero.
        distance = torch.linalg.vector_norm(first.reshape(rows) - second.reshape(rows), dim=1)
        apart = (margin - distance**2).relu() if self.params.legacy_version else (margin - distance).relu() ** 2
        return per_item(torch.where(similar.flatten().trunc() != 0, distance**2, apart)) / 2


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ContrastiveLoss]
