"""Spatial pyramid pooling."""

import math

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, ShapeError, hookimpl, require_axes
from caffe_standard_layers.common.engine import Engine
from caffe_standard_layers.common.windows import Method, Windows


class SPPParams(Params):
    pyramid_height: int = Field(gt=0, le=32, description="The number of levels. Level l has 2^l by 2^l bins.")
    pool: Method = Field("MAX", description="How each bin is reduced, as in Pooling.")
    engine: Engine = "DEFAULT"


class SPP(Layer[SPPParams]):
    """Pools a plane of any size into a fixed number of bins: (N, C, H, W) becomes (N, C (1 + 4 + 16 + ...)).

    One level gives (N, C, 1, 1). From He, Zhang, Ren and Sun, "Spatial Pyramid Pooling in Deep Convolutional
    Networks for Visual Recognition" (2014).
    """

    def setup(self) -> None:
        self.random = self.params.pool == "STOCHASTIC" and self.context.training

    def reshape(self, bottom: Shape) -> Shape:
        require_axes(bottom, "batch", "channels", "height", "width")
        bins = [math.prod(level.count(bottom[2:])) for level in self._levels(bottom[2:])]
        return (*bottom[:2], 1, 1) if len(bins) == 1 else (bottom[0], bottom[1] * sum(bins))

    def forward(self, bottom: Tensor) -> Tensor:
        levels = self._levels(tuple(bottom.shape[2:]))
        pooled = [level.pool(bottom, self.params.pool, self.context.training) for level in levels]
        return pooled[0] if len(pooled) == 1 else torch.cat([level.flatten(1) for level in pooled], dim=1)

    def _levels(self, size: Shape) -> list[Windows]:
        # Not adaptive pooling: all bins have one size, and padding makes up the difference.
        levels = []
        for bins in (2**level for level in range(self.params.pyramid_height)):
            kernel = tuple(-(-n // bins) for n in size)
            pad = tuple((k * bins - n + 1) // 2 for k, n in zip(kernel, size, strict=True))
            if any(p >= k for p, k in zip(pad, kernel, strict=True)):
                raise ShapeError(
                    f"a plane of size {size} cannot be cut into {bins} by {bins} bins; lower pyramid_height"
                )
            if self.params.pool == "STOCHASTIC" and any(pad):
                raise ShapeError(f"STOCHASTIC cannot pad, so {bins} bins must divide the plane's size {size}")
            levels.append(Windows(kernel, kernel, pad))
        return levels


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [SPP]
