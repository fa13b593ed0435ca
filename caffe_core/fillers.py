"""Caffe's fillers, which give weights their first values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Literal

import torch
from pydantic import Field

from caffe_core.errors import ParameterError, ShapeError
from caffe_core.params import Params


class Filler(Params):
    """A `weight_filler`, `bias_filler` or `filler` block."""

    type: str = Field(
        "constant",
        description="constant, uniform, gaussian, xavier, msra, positive_unitball, bilinear, or a plugin's.",
    )
    value: float = Field(0, description="The value of `constant`.")
    min: float = Field(0, description="The lower bound of `uniform`.")
    max: float = Field(1, description="The upper bound of `uniform`.")
    mean: float = Field(0, description="The mean of `gaussian`.")
    std: float = Field(1, ge=0, description="The standard deviation of `gaussian`.")
    sparse: int = Field(-1, ge=-1, description="`gaussian` keeps each value with chance sparse / shape[0].")
    variance_norm: Literal["FAN_IN", "FAN_OUT", "AVERAGE"] = Field(
        "FAN_IN", description="What `xavier` and `msra` divide the variance by."
    )


Fill = Callable[[torch.Tensor, Filler], object]
"""Writes a tensor's first values in place."""


def constant(blob: torch.Tensor, filler: Filler) -> None:
    blob.fill_(filler.value)


def uniform(blob: torch.Tensor, filler: Filler) -> None:
    if filler.min > filler.max:
        raise ParameterError(f"the uniform filler's min ({filler.min}) is above its max ({filler.max})")
    blob.uniform_(filler.min, filler.max)


def gaussian(blob: torch.Tensor, filler: Filler) -> None:
    blob.normal_(filler.mean, filler.std)
    if filler.sparse >= 0 and blob.ndim:
        blob.mul_(torch.rand_like(blob) * len(blob) < filler.sparse)


def xavier(blob: torch.Tensor, filler: Filler) -> None:
    bound = math.sqrt(3 / _fan(blob, filler))
    blob.uniform_(-bound, bound)


def msra(blob: torch.Tensor, filler: Filler) -> None:
    blob.normal_(0, math.sqrt(2 / _fan(blob, filler)))


def positive_unitball(blob: torch.Tensor, filler: Filler) -> None:
    rows = torch.atleast_1d(blob.uniform_(0, 1)).unsqueeze(-1).flatten(1)
    rows /= rows.sum(1, keepdim=True)


def bilinear(blob: torch.Tensor, filler: Filler) -> None:
    if blob.ndim != 4 or blob.shape[2] != blob.shape[3]:
        raise ShapeError(f"the bilinear filler needs square kernels on 4 axes, not shape {tuple(blob.shape)}")
    size = blob.shape[3]
    ramp = 1 - (torch.arange(size, device=blob.device) - (size - 1) / 2).abs() / math.ceil(size / 2)
    blob.copy_(torch.outer(ramp, ramp))


def _fan(blob: torch.Tensor, filler: Filler) -> float:
    # Caffe goes by the first two axes whatever the layer, so a Deconvolution's fans are swapped.
    outputs, inputs = (*blob.shape, 1, 1)[:2]
    fan_in, fan_out = blob.numel() / max(outputs, 1), blob.numel() / max(inputs, 1)
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[filler.variance_norm] or 1


BUILT_IN: Mapping[str, Fill] = {
    fill.__name__: fill for fill in (constant, uniform, gaussian, xavier, msra, positive_unitball, bilinear)
}
