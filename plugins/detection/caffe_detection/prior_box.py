"""SSD's default boxes."""

import math
from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor

from caffe_core import Layer, LayerClass, Params, Shape, hookimpl, require_axes
from caffe_detection.common.boxes import around, grid

REMEMBERED_SIZES = 16


class PriorBoxParams(Params, allow_inf_nan=False):
    min_size: list[PositiveFloat] = Field(description="The sides of square boxes, in pixels. Fractions are dropped.")
    max_size: list[PositiveFloat] = Field([], description="Each adds a square of side sqrt(min_size * max_size).")
    aspect_ratio: list[PositiveFloat] = Field([], description="Each adds a box of this width over height.")
    flip: bool = Field(True, description="Add the inverse of each ratio too.")
    clip: bool = Field(False, description="Clip the boxes to the image.")
    variance: list[PositiveFloat] = Field([], description="One value, or one for each corner. 0.1 if not given.")
    img_size: NonNegativeInt = Field(0, description="The image's height and width, if not the second bottom's.")
    img_h: NonNegativeInt = Field(0, description="With img_w, in place of img_size.")
    img_w: NonNegativeInt = Field(0, description="With img_h, in place of img_size.")
    step: NonNegativeFloat = Field(0, description="The pixels between cells, if not the image's size over the map's.")
    step_h: NonNegativeFloat = Field(0, description="With step_w, in place of step.")
    step_w: NonNegativeFloat = Field(0, description="With step_h, in place of step.")
    offset: float = Field(0.5, description="Where in its cell a box has its centre.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, prefix in (("img_size", "img"), ("step", "step")):
            given = [bool(getattr(self, field)) for field in (name, f"{prefix}_h", f"{prefix}_w")]
            if any(given[1:]) and given != [False, True, True]:
                raise ValueError(f"give either {name}, or both {prefix}_h and {prefix}_w")
        if len(self.max_size) not in (0, len(self.min_size)):
            raise ValueError("give one max_size for each min_size, or none")
        if any(most <= least for least, most in zip(self.min_size, self.max_size, strict=False)):
            raise ValueError("each max_size must be above its min_size")
        if len(self.variance) not in (0, 1, 4):
            raise ValueError(f"give one variance or four, not {len(self.variance)}")
        return self

    def sizes(self) -> list[tuple[float, float]]:
        """The width and height of each box in a cell."""
        ratios = [1.0]
        for ratio in self.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        sizes: list[tuple[float, float]] = []
        for index, least in enumerate(map(int, self.min_size)):
            squares = [least, *(math.sqrt(least * int(most)) for most in self.max_size[index : index + 1])]
            sizes += [(side, side) for side in squares]
            sizes += [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes


class PriorBox(Layer[PriorBoxParams]):
    """P boxes around the cells of a map, as (1, 2, 4P): their corners as fractions of the image, then their variances.

    Only the shapes of the bottoms, the map and the image, are used. From Liu et al., "SSD" (2016).
    """

    bottoms = 2

    def setup(self) -> None:
        self._sizes = torch.tensor(self.params.sizes(), dtype=torch.float32, device=self.context.device)
        self._variance = torch.tensor(self.params.variance or [0.1], device=self.context.device)
        self._remembered: dict[Shape, Tensor] = {}

    def reshape(self, features: Shape, image: Shape) -> Shape:
        for shape in (features, image):
            require_axes(shape, "batch", "channels", "height", "width")
        return 1, 2, 4 * features[2] * features[3] * len(self._sizes)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        size = (*features.shape[2:], *image.shape[2:])
        if torch.compiler.is_compiling() or (features.is_cuda and torch.cuda.is_current_stream_capturing()):
            return self._lay_out(*size)  # a recording may outlive what is remembered here
        if (priors := self._remembered.get(size)) is None:
            if len(self._remembered) >= REMEMBERED_SIZES:
                self._remembered.clear()
            with torch.inference_mode(False):
                self._remembered[size] = priors = self._lay_out(*size)
        return priors

    def _lay_out(self, rows: int, columns: int, height: int, width: int) -> Tensor:
        params = self.params
        height, width = params.img_h or params.img_size or height, params.img_w or params.img_size or width
        centres = grid(rows, columns, self._sizes.device) + params.offset
        centres[..., 0] *= params.step_w or params.step or width / max(columns, 1)
        centres[..., 1] *= params.step_h or params.step or height / max(rows, 1)
        boxes = around(centres, self._sizes)
        boxes[..., 0::2] /= width
        boxes[..., 1::2] /= height
        boxes = boxes.clamp(0, 1) if params.clip else boxes
        return torch.stack([boxes, self._variance.expand_as(boxes)]).flatten(1)[None]


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [PriorBox]
