"""`transform_param`: the mean, scale, crop and mirror between stored pixels and a top."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from caffe_core import Context, Params, Shape, ShapeError, find_path, read_binaryproto
from caffe_data_layers.common.reader import Draws, Floats


class TransformParams(Params):
    scale: float = Field(1, description="Multiplies each value after the mean is taken off.")
    mirror: bool = Field(False, description="Flip half of the images left to right, in both phases.")
    crop_size: int = Field(0, ge=0, description="Keep a square of this side: at random in training, else the centre.")
    mean_file: str | None = Field(None, description="A binaryproto to subtract, as large as the uncropped images.")
    mean_value: list[float] = Field([], description="To subtract: one value, or one for each channel.")
    force_color: bool = Field(False, description="Decode encoded records to three channels.")
    force_gray: bool = Field(False, description="Decode encoded records to one channel.")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.mean_file is not None and self.mean_value:
            raise ValueError("give mean_file or mean_value, not both")
        if self.force_color and self.force_gray:
            raise ValueError("give force_color or force_gray, not both")
        return self

    def read_mean(self, context: Context) -> Floats:
        """(channels, height, width), where an axis may have size 1."""
        if self.mean_file is None:
            return np.array(self.mean_value or [0], np.float32).reshape(-1, 1, 1)
        mean = read_binaryproto(find_path(self.mean_file, context.place))
        return mean.reshape(-1, *(1, 1, *mean.shape)[-2:])


class OldTransformFields(Params):
    """Where the transform stood until 2014. They count only in a file of that time, as in Caffe."""

    scale: float = Field(1, description="Ignored: use transform_param.")
    mean_file: str = Field("", description="Ignored: use transform_param.")
    crop_size: int = Field(0, description="Ignored: use transform_param.")
    mirror: bool = Field(False, description="Ignored: use transform_param.")


def check_mean_values(params: TransformParams, channels: int) -> None:
    if len(params.mean_value) not in (0, 1, channels):
        raise ShapeError(f"there are {len(params.mean_value)} mean_value for images of {channels} channel(s)")


class Transform:
    """Makes a batch of images: `(pixel - mean) * scale`, cropped and then mirrored."""

    def __init__(self, params: TransformParams, context: Context) -> None:
        self._params, self._training = params, context.training
        self._mean = params.read_mean(context)

    def __call__(self, images: Sequence[NDArray[Any]], draws: Draws) -> Floats:
        params = self._params
        sizes = {image.shape for image in images}
        shapes = set(map(self._cropped, sizes))
        if len(shapes) > 1:
            raise ShapeError(f"one batch holds images of shapes {min(sizes)} and {max(sizes)}; resize or crop them")
        batch = np.empty((len(images), *shapes.pop()), np.float32)
        if params.crop_size or params.mirror:
            for image, (down, across, flip), item in zip(images, draws.tolist(), batch, strict=True):
                window = np.s_[:, self._span(image.shape[1], down), self._span(image.shape[2], across)]
                mean = self._mean if params.mean_file is None else self._mean[window]
                np.subtract(image[window], mean, out=item[:, :, ::-1] if params.mirror and flip < 0.5 else item)
        else:
            batch[:] = images
            if params.mean_file is not None or params.mean_value:
                batch -= self._mean
        if params.scale != 1:
            batch *= np.float32(params.scale)
        return batch

    def _cropped(self, shape: Shape) -> Shape:
        crop = self._params.crop_size
        check_mean_values(self._params, shape[0])
        if self._params.mean_file is not None and self._mean.shape != shape:
            raise ShapeError(f"mean_file has shape {self._mean.shape}, but an image has shape {shape} before the crop")
        if crop > min(shape[1:]):
            raise ShapeError(f"crop_size {crop} is more than an image of shape {shape} has")
        return (shape[0], crop, crop) if crop else shape

    def _span(self, size: int, draw: float) -> slice:
        kept = self._params.crop_size or size
        start = int(draw * (size - kept + 1)) if self._training else (size - kept) // 2
        return slice(start, start + kept)
