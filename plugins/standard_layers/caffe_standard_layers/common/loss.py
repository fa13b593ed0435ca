"""What the losses share: `loss_param`, and how terms become one number."""

import math
from typing import Literal

from pydantic import Field
from torch import Tensor

from caffe_core import Params, Shape, ShapeError

Normalization = Literal["FULL", "VALID", "BATCH_SIZE", "NONE"]


class LossParams(Params):
    ignore_label: int | None = Field(None, description="A label that adds nothing to the loss.")
    normalization: Normalization | None = Field(
        None, description="Divide by all labels, those not ignored, the batch size, or 1."
    )
    normalize: bool | None = Field(None, description="The old form: true is VALID and false BATCH_SIZE.")

    def reduce(self, terms: Tensor, counted: Tensor | None, batch_size: int, default: Normalization) -> Tensor:
        """The loss, from a term for each label."""
        mode = self.normalization or {None: default, True: "VALID", False: "BATCH_SIZE"}[self.normalize]
        total = terms.sum() if counted is None else terms.where(counted, 0).sum()
        if mode == "VALID" and counted is not None:
            return total / counted.sum().clamp(min=1)
        return total / max(1, {"BATCH_SIZE": batch_size, "NONE": 1}.get(mode, terms.numel()))


def per_item(terms: Tensor) -> Tensor:
    """The sum of the terms, divided by the size of the batch."""
    return terms.sum() / max(1, terms.shape[0])


def check_pair(first: Shape, second: Shape) -> None:
    """Requires two batches with equally many items of equally many values."""
    if not first or first[:1] != second[:1] or math.prod(first) != math.prod(second):
        raise ShapeError(f"needs two batches of the same size, not of shapes {first} and {second}")
