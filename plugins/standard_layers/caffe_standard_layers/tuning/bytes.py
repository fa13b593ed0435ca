"""Floats as bytes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Coding:
    """The byte q stands for `scale * (q - zero)`."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> Self:
        """Zero is exact, since padding and ReLU need it."""
        low, high = min(low, 0), max(high, 0)
        scale = (high - low) / 255 or 1
        return cls(scale, round(-low / scale))

    def encode(self, values: Tensor) -> Tensor:
        if values.dtype is torch.uint8:
            return values
        # torch vectorises the two conversions, but not the direct one.
        return (values * (1 / self.scale)).add_(self.zero + 0.5).clamp_(0, 255).short().byte()

    def decode(self, values: Tensor) -> Tensor:
        return values.float().sub_(self.zero).mul_(self.scale) if values.dtype is torch.uint8 else values


@dataclass(frozen=True)
class Codings:
    """Those of a fused step. A bottom or a residual may arrive as bytes or as floats."""

    bottom: Coding
    residual: Coding | None
    top: Coding | None
    """None if the top is to be floats."""


def signed_bytes(weight: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """The weights as int8, and the scale of each output."""
    scales = (weight.flatten(1).abs().amax(1) / largest).clamp_(min=torch.finfo().tiny)
    return (weight / scales.view(-1, *(1,) * (weight.ndim - 1))).round_().to(torch.int8), scales
