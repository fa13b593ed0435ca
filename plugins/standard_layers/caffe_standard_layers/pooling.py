"""The maximum or the average of each window."""

from functools import partial
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from caffe_core import (
    Layer,
    LayerClass,
    ParameterError,
    Params,
    Pass,
    Plan,
    Selection,
    Shape,
    Stage,
    Tops,
    Trait,
    between,
    hookimpl,
    require_axes,
)
from caffe_standard_layers.common.engine import Engine
from caffe_standard_layers.common.windows import Method, Windows
from caffe_standard_layers.tuning import poolings
from caffe_standard_layers.tuning.kernels import BySize, Kernel
from caffe_standard_layers.tuning.precompiled import Precompiler

Size = Annotated[int, Field(gt=0, le=2**30)]  # torch lays windows out in 32 bits


class PoolingParams(Params):
    pool: Method = Field("MAX", description="STOCHASTIC samples in training, and weights by value otherwise.")
    kernel_size: Size | None = Field(None, description="The window's height and width.")
    kernel_h: Size | None = Field(None, description="With kernel_w, in place of kernel_size.")
    kernel_w: Size | None = Field(None, description="With kernel_h, in place of kernel_size.")
    stride: Size = Field(1, description="The step between windows.")
    stride_h: Size | None = Field(None, description="With stride_w, in place of stride.")
    stride_w: Size | None = Field(None, description="With stride_h, in place of stride.")
    pad: NonNegativeInt = Field(0, description="Padding on every side; less than the kernel.")
    pad_h: NonNegativeInt | None = Field(None, description="With pad_w, in place of pad.")
    pad_w: NonNegativeInt | None = Field(None, description="With pad_h, in place of pad.")
    global_pooling: bool = Field(False, description="One window over the whole plane, whatever its size.")
    round_mode: Literal["CEIL", "FLOOR"] = Field("CEIL", description="How the number of windows is rounded.")
    ceil_mode: bool = Field(True, description="Forks' spelling of round_mode: false is FLOOR.")
    engine: Engine = "DEFAULT"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_fields_set
        for name, prefix in (("kernel_size", "kernel"), ("stride", "stride"), ("pad", "pad")):
            pair = given & {f"{prefix}_h", f"{prefix}_w"}
            if len(pair) == 1 or (pair and name in given):
                raise ValueError(f"give either {name}, or both {prefix}_h and {prefix}_w")
        if {"round_mode", "ceil_mode"} <= given and self.ceil_mode != (self.round_mode == "CEIL"):
            raise ValueError("round_mode and ceil_mode disagree; keep one")
        windows = self.windows((1, 1))
        if self.global_pooling == bool(self.kernel_size or self.kernel_h):
            raise ValueError("give one of kernel_size, kernel_h with kernel_w, and global_pooling: true")
        if self.global_pooling and (windows.pad, windows.stride) != ((0, 0), (1, 1)):
            raise ValueError("global_pooling takes no pad and no stride")
        if any(pad >= kernel for pad, kernel in zip(windows.pad, windows.kernel, strict=True)):
            raise ValueError(f"pad {windows.pad} must be less than the kernel {windows.kernel}")
        if self.pool == "STOCHASTIC" and any(windows.pad):
            raise ValueError("STOCHASTIC pooling takes no pad")
        return self

    def windows(self, size: Shape) -> Windows:
        def pair(both: int, height: int | None, width: int | None) -> Shape:
            return (both, both) if height is None or width is None else (height, width)

        return Windows(
            size if self.global_pooling else pair(self.kernel_size or 1, self.kernel_h, self.kernel_w),
            pair(self.stride, self.stride_h, self.stride_w),
            pair(self.pad, self.pad_h, self.pad_w),
            self.ceil_mode and self.round_mode == "CEIL",
        )


class Pooling(Layer[PoolingParams]):
    """Reduces each window to one value: each spatial axis becomes `ceil((n + 2 pad - kernel) / stride) + 1`.

    MAX may have a second top, which holds where each maximum was, as `row * width + column`.
    STOCHASTIC is from Zeiler and Fergus, "Stochastic Pooling for Regularization of Deep Convolutional Neural
    Networks" (2013).
    """

    itemwise = True
    tops = between(1, 2)

    def setup(self) -> None:
        if self.context.tops == 2 and self.params.pool != "MAX":
            raise ParameterError("only MAX pooling has a second top")
        self.random = self.params.pool == "STOCHASTIC" and self.context.training
        self.accepts_half = self.params.pool != "STOCHASTIC" and self.context.tops == 1

    def reshape(self, bottom: Shape) -> list[Shape]:
        require_axes(bottom, "batch", "channels", "height", "width")
        return [(*bottom[:2], *self.params.windows(bottom[2:]).count(bottom[2:]))] * self.context.tops

    def forward(self, bottom: Tensor) -> Tops:
        if self.params.global_pooling and self.params.pool == "AVE":
            return bottom.mean((2, 3), keepdim=True)
        windows = self.params.windows(tuple(bottom.shape[2:]))
        if self.context.tops == 2:
            return windows.maximum_and_position(bottom)
        return windows.pool(bottom, self.params.pool, self.context.training)

    def trait(self, rank: int) -> Trait | None:
        return Selection() if self.params.pool == "MAX" and self.context.tops == 1 else None


def _lower_poolings(plan: Plan) -> None:
    for step, layer in plan.steps_of(Pooling):
        if layer.accepts_half and not layer.params.global_pooling:
            prepare = partial(_prepare, layer.params, plan.target.device, Precompiler())
            plan.fuse([step], BySize(prepare), step.inputs, accepts_half=True)


def _prepare(params: PoolingParams, device: torch.device, precompiler: Precompiler, shape: Shape) -> Kernel:
    windows = params.windows(shape[2:])
    if params.pool == "MAX":
        return poolings.maximum(windows, shape, device, precompiler)
    return poolings.average(windows, shape)


@hookimpl
def caffe_passes() -> list[Pass]:
    return [Pass(_lower_poolings, Stage.LOWER)]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Pooling]
