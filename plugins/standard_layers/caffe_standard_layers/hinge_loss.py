"""The one-against-all loss of a support vector machine."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, NumberedFrom, Params, Shape, hookimpl
from caffe_standard_layers.common.labels import as_rows, check_loss_labels, read_labels
from caffe_standard_layers.common.loss import per_item


class HingeLossParams(Params):
    norm: Annotated[Literal["L1", "L2"], NumberedFrom(1)] = Field("L1", description="L2 squares each term.")


class HingeLoss(Layer[HingeLossParams]):
    """`sum(max(0, 1 - t x)) / N` over all classes, where t is 1 for the label's class and otherwise -1."""

    bottoms = 2

    def reshape(self, scores: Shape, labels: Shape) -> Shape:
        check_loss_labels(as_rows(scores), labels, 1)
        return ()

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        rows = scores.reshape(as_rows(tuple(scores.shape)))
        indices, _ = read_labels(rows, labels, 1, self.context.place)
        terms = (1 + rows * torch.ones_like(rows).scatter_(1, indices, -1)).relu()
        return per_item(terms if self.params.norm == "L1" else terms.square())


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [HingeLoss]
