"""LRN across channels in one pass over the data, where torch takes eight."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from caffe_standard_layers.tuning.portable import channels_last

LARGEST_WINDOW = 15
"""The loop over a window is unrolled."""

_BLOCK = 1024


def across_channels(size: int, alpha: float, beta: float, k: float, images: Tensor) -> Tensor:
    images = channels_last(images, images.dtype)
    top, count = torch.empty_like(images), images.numel()
    _normalise[(math.ceil(count / _BLOCK),)](images, top, count, images.shape[1], alpha / size, beta, k, size, _BLOCK)
    return top


@triton.jit
def _normalise(
    images: tl.tensor,
    top: tl.tensor,
    count: int,
    channels: int,
    share: float,
    beta: float,
    k: float,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    squares = tl.zeros((BLOCK,), tl.float32)
    for offset in tl.static_range(-(SIZE // 2), SIZE // 2 + 1):
        channel = place % channels + offset
        neighbours = tl.load(images + place + offset, (place < count) & (channel >= 0) & (channel < channels), 0.0)
        squares += neighbours.to(tl.float32) * neighbours.to(tl.float32)
    values = tl.load(images + place, place < count).to(tl.float32)
    tl.store(top + place, values * tl.exp2(-beta * tl.log2(k + share * squares)), place < count)
