"""Pooling windows as Caffe lays them out, which is not quite as torch does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from caffe_core import Shape, ShapeError

Method = Literal["MAX", "AVE", "STOCHASTIC"]

_FLOAT = torch.finfo(torch.float32)


@dataclass(frozen=True)
class Windows:
    """Each setting is (height, width). With `ceil`, the last window may hang over the padded edge."""

    kernel: Shape
    stride: Shape
    pad: Shape
    ceil: bool = True

    def count(self, size: Shape) -> Shape:
        """The number of windows along each axis."""
        counts = []
        for n, kernel, stride, pad in zip(size, self.kernel, self.stride, self.pad, strict=True):
            count = (n + 2 * pad - kernel + (stride - 1) * self.ceil) // stride + 1
            # torch always drops a window that starts past the input; Caffe only if either axis is padded.
            counts.append(count - 1 if any(self.pad) and (count - 1) * stride >= n + pad else count)
        if min(*counts, *size) < 1:
            raise ShapeError(f"the kernel {self.kernel} is too large for a bottom of size {size} with pad {self.pad}")
        return tuple(counts)

    def axes(self, size: Shape) -> Iterator[tuple[int, int, int, int, int]]:
        """For each axis: its size, the number of windows, the kernel, the stride and the pad."""
        return zip(size, self.count(size), self.kernel, self.stride, self.pad, strict=True)

    def suit_torch(self, size: Shape) -> bool:
        """Whether torch's pooling would lay out the same windows."""
        axes = self.axes(size)
        return all(2 * pad <= kernel and (count - 1) * stride < n + pad for n, count, kernel, stride, pad in axes)

    def pool(self, bottom: Tensor, method: Method, training: bool) -> Tensor:
        if method == "STOCHASTIC":
            return self.sample(bottom) if training else self.weighted_average(bottom)
        return self.maximum(bottom) if method == "MAX" else self.average(bottom)

    def maximum(self, bottom: Tensor) -> Tensor:
        if not bottom.is_floating_point():  # on bytes, torch's kernel cannot count past 127 positions
            return self.maximum(bottom.float()).to(bottom.dtype)
        if self.suit_torch(tuple(bottom.shape[2:])):
            return functional.max_pool2d(bottom, self.kernel, self.stride, self.pad, ceil_mode=self.ceil)
        least = torch.finfo(bottom.dtype).min
        return functional.max_pool2d(self._filled_out(bottom, least), self.kernel, self.stride)

    def maximum_and_position(self, bottom: Tensor) -> tuple[Tensor, Tensor]:
        """The position is `row * width + column` in the unpadded plane, or -1 in an empty window."""
        (height, width), padded = bottom.shape[2:], self._filled_out(bottom, _FLOAT.min)
        top, found = functional.max_pool2d(padded, self.kernel, self.stride, return_indices=True)
        row, column = found // padded.shape[3] - self.pad[0], found % padded.shape[3] - self.pad[1]
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        return top, torch.where(inside, row * width + column, -1).float()

    def average(self, bottom: Tensor) -> Tensor:
        """Padding counts towards the divisor; what hangs over beyond it does not."""
        size = tuple(bottom.shape[2:])
        if self.suit_torch(size):
            return functional.avg_pool2d(bottom, self.kernel, self.stride, self.pad, self.ceil)
        rows, columns = (
            (n + 2 * pad - stride * torch.arange(count, device=bottom.device)).clamp(max=kernel)
            for n, count, kernel, stride, pad in self.axes(size)
        )
        return self._sum(bottom) / torch.outer(rows, columns)

    def sample(self, bottom: Tensor) -> Tensor:
        """One value of each window, drawn with a chance in proportion to its size."""
        values = self._filled_out(bottom, 0).unfold(2, self.kernel[0], self.stride[0])
        values = values.unfold(3, self.kernel[1], self.stride[1]).flatten(4)
        totals = values.detach().cumsum(4)
        reached = totals >= totals[..., -1:] * (1 - torch.rand_like(totals[..., -1:]))
        return values.gather(4, reached.byte().argmax(4, keepdim=True)).squeeze(4)

    def weighted_average(self, bottom: Tensor) -> Tensor:
        """What `sample` gives on average."""
        return self._sum(bottom.square()) / (self._sum(bottom) + _FLOAT.tiny)

    def _sum(self, bottom: Tensor) -> Tensor:
        return functional.avg_pool2d(self._filled_out(bottom, 0), self.kernel, self.stride, divisor_override=1)

    def _filled_out(self, bottom: Tensor, value: float) -> Tensor:
        """The bottom padded, or cut, to just what the windows cover."""
        size = tuple(bottom.shape[2:])
        rows, columns = (
            (pad, (count - 1) * stride + kernel - n - pad) for n, count, kernel, stride, pad in self.axes(size)
        )
        return functional.pad(bottom, (*columns, *rows), value=value)
