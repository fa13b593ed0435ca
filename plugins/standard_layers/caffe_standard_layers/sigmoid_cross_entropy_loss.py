"""The cross-entropy of independent yes-or-no scores."""

from torch import Tensor
from torch.nn import functional

from caffe_core import Layer, LayerClass, Shape, hookimpl
from caffe_standard_layers.common.loss import LossParams, check_pair


class SigmoidCrossEntropyLoss(Layer[LossParams]):
    """`-t log(p) - (1 - t) log(1 - p)` with `p = sigmoid(score)`, summed and by default divided by the batch size."""

    bottoms = 2

    def reshape(self, scores: Shape, targets: Shape) -> Shape:
        check_pair(scores, targets)
        return ()

    def forward(self, scores: Tensor, targets: Tensor) -> Tensor:
        targets, ignored = targets.detach().reshape(scores.shape), self.params.ignore_label
        terms = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        counted = None if ignored is None else targets.trunc() != ignored
        return self.params.reduce(terms, counted, scores.shape[0], "BATCH_SIZE")


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [SigmoidCrossEntropyLoss]
