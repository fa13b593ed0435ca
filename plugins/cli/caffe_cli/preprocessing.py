"""From an image file to what a net takes, in the order of Caffe's data layers: resize, crop, mean, scale."""

import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from caffe_cli.arrays import read_array
from caffe_cli.images import read_image
from caffe_cli.terminal import size_text
from caffe_core import InputError, ParameterError, Shape, quote, read_binaryproto

Size = tuple[int, int]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

_LONGEST_SIDE = 1 << 15


class Picture(NamedTuple):
    pixels: Tensor
    """(channels, height, width)."""
    view: Box
    """The part of the file's image that they show."""


@dataclass(frozen=True)
class Preprocessing:
    channels: str
    """BGR, RGB or grey."""
    resize: Size | int | None
    """Height and width, or the shorter side."""
    crop: Size | None
    mean: Tensor | None
    """(channels, 1, 1), or an image whose centre lines up with the crop's."""
    scale: float

    @classmethod
    def from_options(
        cls,
        declared: Shape,
        mean: str | None = None,
        scale: str = "1",
        channel_order: str = "bgr",
        resize: str | None = None,
        crop: str | None = None,
    ) -> Self:
        """From the command line's text, for an input of the `declared` shape."""
        if not takes_images(declared):
            raise InputError(f"the net's input has shape {declared}, which is no batch of images; pass .npy files")
        if channel_order.lower() not in ("bgr", "rgb"):
            raise ParameterError(f"--channel-order must be bgr or rgb, not {quote(channel_order)}")
        means = None if mean is None else _read_mean(mean, declared[1])
        wanted = (declared[2], declared[3])
        centre = None if crop is None else _square(_parse_size(crop, "--crop"))
        if resize is not None:
            size = None if resize.lower() == "none" else _parse_size(resize, "--resize")
            centre = centre or (wanted if isinstance(size, int) else None)
        elif means is not None and means.shape[1:] not in ((1, 1), wanted):  # the size of the training images
            size, centre = (means.shape[1], means.shape[2]), centre or wanted
        else:
            size = None if centre else wanted
        channels = "grey" if declared[1] == 1 else channel_order.upper()
        return cls(channels, size, centre, means, _parse_number(scale, "--scale"))

    def read(self, path: Path) -> Picture:
        image = torch.from_numpy(read_image(path, grey=self.channels == "grey")).permute(2, 0, 1)
        original = (image.shape[1], image.shape[2])
        if (size := self._resized(original)) != original:
            # On bytes and without antialiasing, as Caffe does through OpenCV.
            image = functional.interpolate(image[None], size, mode="bilinear")[0]
        if self.crop:
            image = _centre(image, self.crop, "the image")
        pixels = (image.flip(0) if self.channels == "BGR" else image).float()
        if self.mean is not None:
            pixels -= self.mean if self.mean.shape[1:] == (1, 1) else _centre(self.mean, pixels.shape[1:], "the mean")
        return Picture(pixels if self.scale == 1 else pixels.mul_(self.scale), self._view(original))

    def _view(self, size: Size) -> Box:
        resized = self._resized(size)
        (top, bottom), (left, right) = (
            ((have - want) // 2 * side / have, ((have - want) // 2 + want) * side / have)
            for side, have, want in zip(size, resized, self.crop or resized, strict=True)
        )
        return left, top, right, bottom

    def _resized(self, size: Size) -> Size:
        if not isinstance(self.resize, int):
            return self.resize or size
        height, width = (round(side * self.resize / min(size)) for side in size)
        if max(height, width) > _LONGEST_SIDE:
            raise InputError(f"resized, the image would be {height}x{width}; the limit is {_LONGEST_SIDE} a side")
        return height, width

    def __str__(self) -> str:
        steps = [f"{self.channels} pixels from 0 to 255"]
        if isinstance(self.resize, int):
            steps.append(f"shorter side resized to {self.resize}")
        else:
            steps.append(f"resized to {size_text(self.resize)}" if self.resize else "not resized")
        if self.crop:
            steps.append(f"centre cropped to {size_text(self.crop)}")
        if self.mean is None:
            steps.append("no mean")
        elif self.mean.shape[1:] == (1, 1):
            steps.append(f"minus {' '.join(f'{value:g}' for value in self.mean.flatten().tolist())}")
        else:
            steps.append(f"minus a mean image of {size_text(self.mean.shape[1:])}")
        return ", ".join([*steps, f"times {self.scale:g}"])


def takes_images(declared: Shape) -> bool:
    return len(declared) == 4 and declared[1] in (1, 3)


def _centre(image: Tensor, size: Shape, what: str) -> Tensor:
    top, left = ((have - want) // 2 for have, want in zip(image.shape[1:], size, strict=True))
    if min(top, left) < 0:
        raise InputError(f"{what} is {size_text(image.shape[1:])}, too small for {size_text(size)}; see --resize")
    return image[:, top : top + size[0], left : left + size[1]]


def _read_mean(option: str, channels: int) -> Tensor:
    if re.fullmatch(r"(?:[-+\d.,;\s\[\]()]|(?<=[\d.])e)+", option):
        numbers = [_parse_number(each, "--mean") for each in re.findall(r"[-+\d.e]+", option)]
        mean = torch.tensor(numbers)
    else:
        read = read_array if option.lower().endswith(".npy") else read_binaryproto
        mean = torch.from_numpy(np.array(read(Path(option)), np.float32))
    shape = {0: (1, 1, 1), 1: (mean.numel(), 1, 1), 2: (1, *mean.shape)}.get(mean.ndim, mean.shape[-3:])
    if shape[0] not in (1, channels) or mean.numel() != np.prod(shape):
        raise ParameterError(
            f"--mean needs one value, {channels} values or an image of {channels} channel(s), channels first, "
            f"but has shape {tuple(mean.shape)}"
        )
    return mean.reshape(shape)


def _parse_number(text: str, option: str) -> float:
    try:
        dividend, _, divisor = text.partition("/")
        return float(Fraction(float(dividend)) / Fraction(float(divisor or 1)))
    except (ValueError, ArithmeticError) as error:
        raise ParameterError(f"{option} takes numbers such as 0.5 or 1/255, not {quote(text)}") from error


def _parse_size(text: str, option: str) -> Size | int:
    match = re.fullmatch(r"\s*([1-9]\d{0,4})(?:\s*[x×,]\s*([1-9]\d{0,4}))?\s*", text.lower())  # noqa: RUF001
    if not match or max(map(int, match.groups("1"))) > _LONGEST_SIDE:
        raise ParameterError(f"{option} takes HEIGHTxWIDTH or one side, up to {_LONGEST_SIDE}, not {quote(text)}")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _square(size: Size | int) -> Size:
    return (size, size) if isinstance(size, int) else size
