"""Pooling kernels that work out their windows once for each size."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Shape, triton_serves
from caffe_standard_layers.common.windows import Windows
from caffe_standard_layers.tuning.kernels import Kernel

# From this many values on, a few whole-tensor maxima beat torch's pooling, which also tracks where each was.
_LARGE = 150_000

Tap = tuple[slice, slice]
"""Some windows along an axis, and the input's values at one offset within them."""


def maximum(windows: Windows, shape: Shape, device: torch.device) -> Kernel:
    size = shape[2:]
    if not windows.suit_torch(size):
        return windows.maximum
    if triton_serves(device) and 0 not in shape:
        from caffe_standard_layers.tuning.gpu import windows as on_gpu

        if math.prod(windows.kernel) <= on_gpu.LARGEST_WINDOW:
            return on_gpu.maximum(windows, shape)
    rows, columns = (_taps(*axis) for axis in windows.axes(size))
    if not rows or not columns:
        return windows.maximum
    pays = device.type == "cpu" and math.prod(shape) >= _LARGE and max(windows.kernel) <= 3 and min(windows.stride) > 1

    def run(images: Tensor) -> Tensor:
        if pays or images.dtype is torch.uint8:
            return _maximum_along(3, columns, _maximum_along(2, rows, images))
        return torch.max_pool2d(images, windows.kernel, windows.stride, windows.pad, 1, windows.ceil)

    return run


def average(windows: Windows, shape: Shape) -> Kernel:
    if not windows.suit_torch(shape[2:]):
        return windows.average
    return lambda images: functional.avg_pool2d(images, windows.kernel, windows.stride, windows.pad, windows.ceil)


def _taps(n: int, count: int, kernel: int, stride: int, pad: int) -> list[Tap]:
    """A tap for each offset, starting with one that reaches every window. Empty if none does."""
    taps = []
    for offset in range(-pad, kernel - pad):
        first, end = max(0, -(offset // stride)), min(count, (n - 1 - offset) // stride + 1)
        if first < end:
            taps.append((slice(first, end), slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)))
    taps.sort(key=lambda tap: tap[0] != slice(0, count))
    return taps if taps[0][0] == slice(0, count) else []


def _maximum_along(axis: int, taps: list[Tap], images: Tensor) -> Tensor:
    before = (slice(None),) * axis
    (every, values), *others = taps
    top = images[*before, values]
    top = torch.maximum(top, images[*before, others.pop(0)[1]]) if others and others[0][0] == every else top.clone()
    for some, values in others:
        part = top[*before, some]
        torch.maximum(part, images[*before, values], out=part)
    return top
