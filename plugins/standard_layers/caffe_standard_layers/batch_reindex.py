"""Choosing items of a batch by number."""

from torch import Tensor

from caffe_core import Blocks, Layer, LayerClass, Shape, ShapeError, as_indices, hookimpl


class BatchReindex(Layer[Blocks]):
    """`top[i] = bottom[indices[i]]`, where the indices are the second bottom. Items may repeat."""

    bottoms = 2

    def reshape(self, bottom: Shape, indices: Shape) -> Shape:
        if not bottom or len(indices) != 1:
            raise ShapeError(f"needs a batch and then indices on one axis, not shapes {bottom} and {indices}")
        return (*indices, *bottom[1:])

    def forward(self, bottom: Tensor, indices: Tensor) -> Tensor:
        return bottom.index_select(0, as_indices(indices, bottom.shape[0], "index", self.context.place))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [BatchReindex]
