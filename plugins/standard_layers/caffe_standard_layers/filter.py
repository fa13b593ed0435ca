"""Choosing items of a batch by a mask."""

import math

from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, ShapeError, Tops, at_least, hookimpl


class Filter(Layer[Blocks]):
    """Keeps, of each bottom but the last, the items whose value in the last is not 0. A top may be empty."""

    bottoms = at_least(2)
    tops = at_least(1)
    data_dependent = True

    def reshape(self, *bottoms: Shape) -> list[Shape]:
        *batches, selector = bottoms
        if not selector or math.prod(selector[1:]) != 1:
            raise ShapeError(f"the last bottom needs one value for each item, not shape {selector}")
        for batch in batches:
            if batch[:1] != selector[:1]:
                raise ShapeError(f"the last bottom selects among {selector[0]} items, but another has shape {batch}")
        return batches

    def forward(self, *bottoms: Tensor) -> Tops:
        chosen = bottoms[-1].flatten().nonzero()[:, 0]
        return [batch.index_select(0, chosen) for batch in bottoms[:-1]]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Filter]
