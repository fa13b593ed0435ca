"""The cross-entropy of scores and class labels."""

import math

import torch
from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, Tops, between, hookimpl
from caffe_standard_layers.common.labels import check_loss_labels, read_labels
from caffe_standard_layers.common.loss import LossParams
from caffe_standard_layers.softmax import SoftmaxParams

_LARGEST_TERM = -math.log(torch.finfo(torch.float32).tiny)


class SoftmaxWithLossParams(Blocks):
    loss_param: LossParams = LossParams()
    softmax_param: SoftmaxParams = SoftmaxParams()


class SoftmaxWithLoss(Layer[SoftmaxWithLossParams]):
    """`-log(softmax(scores)[label])`, averaged over the labels that count. A second top holds the softmax."""

    bottoms = 2
    tops = between(1, 2)

    def reshape(self, scores: Shape, labels: Shape) -> list[Shape]:
        check_loss_labels(scores, labels, self.params.softmax_param.axis)
        return [(), scores][: self.context.tops]

    def forward(self, scores: Tensor, labels: Tensor) -> Tops:
        axis, settings = self.params.softmax_param.axis, self.params.loss_param
        indices, counted = read_labels(scores, labels, axis, self.context.place, settings.ignore_label)
        log_probabilities = scores.log_softmax(axis)
        terms = -log_probabilities.gather(axis, indices)
        # Caffe caps each term but not its gradient, so a saturated net still recovers.
        terms = terms.detach().clamp(max=_LARGEST_TERM) + (terms - terms.detach()).nan_to_num()
        loss = settings.reduce(terms, counted, math.prod(scores.shape[:axis]), "VALID")
        return loss if self.context.tops == 1 else (loss, log_probabilities.exp())


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [SoftmaxWithLoss]
