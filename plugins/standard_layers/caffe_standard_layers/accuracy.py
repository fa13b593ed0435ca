"""The share of labels that the scores get right."""

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, Tops, between, hookimpl
from caffe_standard_layers.common.labels import check_labels, read_labels


class AccuracyParams(Params):
    top_k: int = Field(1, gt=0, description="A hit is a label among this many best scores.")
    axis: int = Field(1, description="The axis of the classes.")
    ignore_label: int | None = Field(None, description="A label that does not count.")


class Accuracy(Layer[AccuracyParams]):
    """The share of labels that fewer than `top_k` other classes equal or beat, so a tie is a miss.

    A second top holds that share for each class, and 0 for a class with no labels. It passes no gradient.
    """

    bottoms = 2
    tops = between(1, 2)

    def reshape(self, scores: Shape, labels: Shape) -> list[Shape]:
        classes = check_labels(scores, labels, self.params.axis)
        if self.params.top_k > classes:
            raise ShapeError(f"top_k {self.params.top_k} is more than the {classes} classes")
        return [(), (classes,)][: self.context.tops]

    def forward(self, scores: Tensor, labels: Tensor) -> Tops:
        axis, scores = self.params.axis, scores.detach()
        indices, counted = read_labels(scores, labels, axis, self.context.place, self.params.ignore_label)
        # Counting the classes that lose makes NaN a miss.
        beaten = (scores < scores.gather(axis, indices)).sum(axis, keepdim=True)
        counts = torch.ones_like(indices) if counted is None else counted.long()
        hits = counts * (scores.shape[axis] - beaten <= self.params.top_k)
        accuracy = (hits.sum() / counts.sum().clamp(min=1)).to(scores.dtype)
        if self.context.tops == 1:
            return accuracy
        none = indices.new_zeros(scores.shape[axis])
        class_hits, class_counts = (none.index_add(0, indices.flatten(), each.flatten()) for each in (hits, counts))
        return accuracy, (class_hits / class_counts.clamp(min=1)).to(scores.dtype)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Accuracy]
