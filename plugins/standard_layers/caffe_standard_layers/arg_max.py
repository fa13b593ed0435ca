"""The places of the largest values."""

import math

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, axis_of, hookimpl


class ArgMaxParams(Params):
    block = "argmax_param"

    top_k: int = Field(1, gt=0, description="How many of the largest to give.")
    axis: int | None = Field(None, description="The axis to search. If not given, each item is flattened.")
    out_max_val: bool = Field(False, description="With axis, give values in place of indices; without, both.")


class ArgMax(Layer[ArgMaxParams]):
    """The indices of the `top_k` largest values, best first, as floats. The highest index wins a tie.

    With `axis`, that axis becomes `top_k`. Without, the top is (N, 1, top_k), or (N, 2, top_k) for indices and then
    values, padded with 1s to the bottom's number of axes.
    """

    def reshape(self, bottom: Shape) -> Shape:
        params = self.params
        axis = axis_of(bottom, params.axis or 0)
        choices = math.prod(bottom[1:]) if params.axis is None else bottom[axis]
        if params.top_k > choices:
            raise ShapeError(f"top_k {params.top_k} is more than the {choices} values to choose from in {bottom}")
        if params.axis is None:
            return (bottom[0], 1 + params.out_max_val, params.top_k, *(1,) * (len(bottom) - 3))
        return (*bottom[:axis], params.top_k, *bottom[axis + 1 :])

    def forward(self, bottom: Tensor) -> Tensor:
        params, scores = self.params, bottom.detach()
        if params.axis is not None:
            values, indices = self._largest(scores, params.axis)
            return values if params.out_max_val else indices
        values, indices = self._largest(scores.unsqueeze(-1).flatten(1), 1)
        top = torch.stack([indices, values], dim=1) if params.out_max_val else indices
        return top.reshape(self.reshape(tuple(bottom.shape)))

    def _largest(self, scores: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        # torch gives a tie to the lowest index, so it searches backwards.
        backwards, count = scores.flip(axis), self.params.top_k
        if count == 1:
            values, places = backwards.max(axis, keepdim=True)
        else:
            values, places = (
                each.narrow(axis, 0, count) for each in backwards.sort(dim=axis, descending=True, stable=True)
            )
        return values, (scores.shape[axis] - 1 - places).to(scores.dtype)


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [ArgMax]
