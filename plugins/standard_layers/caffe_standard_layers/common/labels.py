"""Class labels, as the losses and Accuracy read them."""

import math

from torch import Tensor

from caffe_core import Place, Shape, ShapeError, as_indices, axis_of


def check_labels(scores: Shape, labels: Shape, axis: int) -> int:
    """Requires a label, in any shape, for each vector of scores along `axis`. Returns the number of classes."""
    axis = axis_of(scores, axis)
    needed = math.prod(scores[:axis] + scores[axis + 1 :])
    if math.prod(labels) != needed:
        raise ShapeError(
            f"scores of shape {scores} with classes on axis {axis} need {needed} labels, "
            f"but the labels have shape {labels}; each is a class's number, not a one-hot vector"
        )
    return scores[axis]


def as_rows(shape: Shape) -> Shape:
    """The shape of a batch with each item flattened."""
    return (*shape[:1], math.prod(shape[1:]))


def read_labels(
    scores: Tensor, labels: Tensor, axis: int, place: Place, ignored: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """Indices to `gather` the scores by, and a mask of the same shape for those that count, unless all do."""
    shape = list(scores.shape)
    classes, shape[axis] = shape[axis], 1
    labels, counted = labels.reshape(shape), None
    if ignored is not None:
        counted = labels.trunc() != ignored
        labels = labels.where(counted, 0)
    return as_indices(labels, classes, "label", place), counted
