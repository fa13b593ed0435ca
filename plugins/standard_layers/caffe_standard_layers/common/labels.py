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


def check_loss_labels(scores: Shape, labels: Shape, axis: int) -> int:
    """A loss also requires the labels to start with the scores' batch axis, which catches transposed ones."""
    classes = check_labels(scores, labels, axis)
    if axis_of(scores, axis) > 0 and math.prod(labels[:1]) != scores[0]:
        raise ShapeError(f"scores of shape {scores} and labels of shape {labels} must agree in their first axis")
    return classes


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
