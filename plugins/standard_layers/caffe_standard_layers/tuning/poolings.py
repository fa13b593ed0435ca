"""Pooling kernels that work out their windows once for each size."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Shape, Target, triton_serves
from caffe_standard_layers.common.windows import Windows
from caffe_standard_layers.tuning import onednn
from caffe_standard_layers.tuning.kernels import Kernel
from caffe_standard_layers.tuning.precompiled import Precompiler

# Whole-tensor maxima beat torch's pooling, which also tracks where each was, if each call saves so many comparisons.
_COMPARISONS_PER_CALL = 3000

Tap = tuple[range, range]
"""Some windows along an axis, and the input's positions at one offset within them."""


def maximum(windows: Windows, shape: Shape, device: torch.device, precompiler: Precompiler) -> Kernel:
    size = shape[2:]
    if not windows.suit_torch(size) or 0 in shape:
        return windows.maximum
    if triton_serves(device):
        from caffe_standard_layers.tuning.gpu import windows as on_gpu

        if math.prod(windows.kernel) <= on_gpu.LARGEST_WINDOW:
            return on_gpu.maximum(windows, shape)
    rows, columns = (_taps(*axis) for axis in windows.axes(size))
    if not rows or not columns:
        return windows.maximum
    down, across = _maximum_along(2, rows, shape), _maximum_along(3, columns, (*shape[:2], len(rows[0][0]), shape[3]))
    vectors, leftover = divmod(shape[1], 8)
    comparisons = shape[0] * math.prod((*windows.count(size), *windows.kernel)) * (vectors + 3 * leftover)
    pays = device.type == "cpu" and comparisons > _COMPARISONS_PER_CALL * sum(windows.kernel)

    settings = (windows.kernel, windows.stride, windows.pad, (1, 1), windows.ceil)

    def pool(images: Tensor) -> Tensor:
        if pays or images.dtype is torch.uint8:
            return across(down(images.contiguous(memory_format=torch.channels_last)))
        return torch.max_pool2d(images, *settings)

    if not onednn.serves(Target(device)):
        return pool

    def pool_as_caffe(images: Tensor) -> Tensor:
        """Caffe and oneDNN start from the least number and pass over NaN, where torch spreads it."""
        least = torch.finfo(images.dtype).min
        return pool(images.nan_to_num(least, math.inf, least))

    chain = (("max_pool2d", *settings),)
    by_type = {dtype: precompiler.once_repeated(pool_as_caffe, chain) for dtype in (torch.float32, torch.bfloat16)}
    return lambda images: by_type.get(images.dtype, pool)(images.contiguous(memory_format=torch.channels_last))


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
            taps.append((range(first, end), range(first * stride + offset, end * stride + offset, stride)))
    taps.sort(key=lambda tap: len(tap[0]) < count)
    return taps if len(taps[0][0]) == count else []


def _maximum_along(axis: int, taps: list[Tap], shape: Shape) -> Kernel:
    count = len(taps[0][0])
    pooled = (*shape[:axis], count, *shape[axis + 1 :])
    whole = [_slicer(shape, axis, values) for windows, values in taps if len(windows) == count]
    partial = [(_slicer(pooled, axis, windows), _slicer(shape, axis, values)) for windows, values in taps[len(whole) :]]
    first, last, between = whole[0], whole[-1], whole[1:-1]

    def run(images: Tensor) -> Tensor:
        top = torch.maximum(first(images), last(images)).contiguous(memory_format=torch.channels_last)
        for values in between:
            top.clamp_min_(values(images))
        for windows, values in partial:
            windows(top).clamp_min_(values(images))
        return top

    return run


def _slicer(shape: Shape, axis: int, positions: range) -> Callable[[Tensor], Tensor]:
    """Slices dense channels-last images of this shape, in a third of the time that indexing takes."""
    _, channels, height, width = shape
    strides = [channels * height * width, 1, channels * width, channels]
    size, start = (*shape[:axis], len(positions), *shape[axis + 1 :]), positions.start * strides[axis]
    strides[axis] *= positions.step
    return lambda images: images.as_strided(size, strides, images.storage_offset() + start)
