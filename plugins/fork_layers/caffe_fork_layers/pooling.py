"""Pooling with NVCaffe's and Intel's fields."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from caffe_core import LayerClass, Shape, Tops, hookimpl
from caffe_standard_layers import pooling as standard
from caffe_standard_layers.common.windows import Windows


class PoolingParams(standard.PoolingParams):
    torch_pooling: bool = Field(False, description="NVCaffe's spelling of round_mode: true is FLOOR.")
    avg_include_pad: bool = Field(True, description="Intel's: if false, AVE does not count the padding.")

    def windows(self, size: Shape) -> Windows:
        windows = super().windows(size)
        return replace(windows, ceil=False) if self.torch_pooling else windows


class Pooling(standard.Pooling):
    """Pooling that may round its size down, and may average over the bottom's own values only."""

    params_type = PoolingParams
    params: PoolingParams

    def forward(self, bottom: Tensor) -> Tops:
        if self.params.pool != "AVE" or self.params.avg_include_pad:
            return super().forward(bottom)
        windows = self.params.windows(tuple(bottom.shape[2:]))
        return windows.average(bottom) / windows.average(torch.ones_like(bottom[:1, :1]))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Pooling]
