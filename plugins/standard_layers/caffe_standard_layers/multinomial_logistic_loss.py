"""The cross-entropy of probabilities and class labels."""

from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, hookimpl
from caffe_standard_layers.common.labels import as_rows, check_loss_labels, read_labels
from caffe_standard_layers.common.loss import per_item


class MultinomialLogisticLoss(Layer[Blocks]):
    """`-sum(log(max(p[label], 1e-20))) / N`. For scores, use SoftmaxWithLoss."""

    bottoms = 2

    def reshape(self, probabilities: Shape, labels: Shape) -> Shape:
        check_loss_labels(as_rows(probabilities), labels, 1)
        return ()

    def forward(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        rows = probabilities.reshape(as_rows(tuple(probabilities.shape)))
        indices, _ = read_labels(rows, labels, 1, self.context.place)
        chosen = rows.gather(1, indices)
        # The floor leaves the gradient in place, as in Caffe.
        return per_item(-(chosen.detach().clamp(min=1e-20) + (chosen - chosen.detach())).log())


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [MultinomialLogisticLoss]
