"""Cross-entropy that weighs each confusion of classes."""

import math

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import (
    Blocks,
    Layer,
    LayerClass,
    ParameterError,
    Params,
    Shape,
    ShapeError,
    Tops,
    between,
    find_path,
    hookimpl,
    read_binaryproto,
)
from caffe_standard_layers.common.labels import check_loss_labels, read_labels
from caffe_standard_layers.common.loss import LossParams

_LEAST_LOG = math.log(1e-20)


class InfogainLossParams(Params):
    source: str | None = Field(None, description="A binaryproto file with H, unless H is a third bottom.")
    axis: int = Field(1, description="The axis of the classes.")


class InfogainBlocks(Blocks):
    infogain_loss_param: InfogainLossParams = InfogainLossParams()
    loss_param: LossParams = LossParams()


class InfogainLoss(Layer[InfogainBlocks]):
    """`-sum_j H[label, j] log(softmax(scores)[j])`, averaged over the labels. A second top holds the softmax."""

    bottoms = between(2, 3)
    tops = between(1, 2)

    def setup(self) -> None:
        source, settings = self.params.infogain_loss_param.source, self.params.loss_param
        if settings.normalize is not None and settings.normalization is None:
            raise ParameterError("normalize does not apply to InfogainLoss; use normalization")
        if self.context.bottoms == 3:
            return
        if source is None:
            raise ParameterError("needs its matrix, as a third bottom or as infogain_loss_param { source: FILE }")
        self.gains = torch.tensor(read_binaryproto(find_path(source, self.context.place)), device=self.context.device)

    def reshape(self, scores: Shape, labels: Shape, gains: Shape | None = None) -> list[Shape]:
        classes = check_loss_labels(scores, labels, self.params.infogain_loss_param.axis)
        gains = tuple(self.gains.shape) if gains is None else gains
        if math.prod(gains) != classes**2:
            raise ShapeError(f"{classes} classes need a {classes} by {classes} matrix, not one of shape {gains}")
        return [(), scores][: self.context.tops]

    def forward(self, scores: Tensor, labels: Tensor, gains: Tensor | None = None) -> Tops:
        axis, settings = self.params.infogain_loss_param.axis, self.params.loss_param
        log_probabilities = scores.log_softmax(axis).movedim(axis, -1)
        indices, counted = read_labels(log_probabilities, labels, -1, self.context.place, settings.ignore_label)
        matrix = (self.gains if gains is None else gains).detach().reshape(scores.shape[axis], -1)
        terms = -(matrix[indices[..., 0]] * log_probabilities.clamp(min=_LEAST_LOG)).sum(-1, keepdim=True)
        loss = settings.reduce(terms, counted, math.prod(scores.shape[:axis]), "VALID")
        return loss if self.context.tops == 1 else (loss, log_probabilities.exp().movedim(-1, axis))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [InfogainLoss]
