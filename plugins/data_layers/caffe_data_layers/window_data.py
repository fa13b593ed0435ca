"""Batches of warped windows, for training a detector."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from caffe_core import Blocks, CaffeError, FileError, LayerClass, ParameterError, Place, Shape, ShapeError, hookimpl
from caffe_data_layers.common import images
from caffe_data_layers.common.lists import find_listed
from caffe_data_layers.common.reader import Draws, Floats, Reader
from caffe_data_layers.common.threads import in_parallel
from caffe_data_layers.common.transform import OldTransformFields, TransformParams, check_mean_values
from caffe_data_layers.common.window_file import Box, Window, read_windows


class WindowDataParams(OldTransformFields):
    source: str = Field(min_length=1, description="The window file.")
    batch_size: int = Field(gt=0, description="Windows in a batch, in each process.")
    root_folder: str = Field("", description="Put in front of each image's name.")
    scale: float = Field(1, description="Multiplies each value. Here Caffe ignores the scale in transform_param.")
    fg_threshold: float = Field(0.5, description="A window with at least this overlap shows an object.")
    bg_threshold: float = Field(0.5, description="A window with less overlap is background, and gets label 0.")
    fg_fraction: float = Field(0.25, ge=0, le=1, description="The share of a batch that shows objects.")
    context_pad: int = Field(0, ge=0, description="Pixels of the surroundings on each side, after warping.")
    crop_mode: Literal["warp", "square"] = Field("warp", description="square widens a window to a square first.")
    cache_images: bool = Field(False, description="Ignored: the operating system caches files.")


class WindowDataBlocks(Blocks):
    window_data_param: WindowDataParams
    transform_param: TransformParams = TransformParams()


class WindowData(Reader[WindowDataBlocks]):
    """Random windows, warped to (N, 3, crop_size, crop_size), and their labels (N): background first, then objects.

    An epoch is as many draws as there are windows. From Girshick et al., "Rich feature hierarchies" (2014).
    """

    tops = 2

    def setup(self) -> None:
        settings, transform = self.params.window_data_param, self.params.transform_param
        self.open(settings.source, settings.batch_size)
        self._side = transform.crop_size
        if self._side <= 2 * settings.context_pad:
            raise ParameterError("transform_param needs a crop_size, of more than twice context_pad")
        self._mean = self._centre_of_mean(transform)
        objects, background = [], []
        for window in read_windows(self.source):
            if window.overlap >= settings.fg_threshold:
                if window.label < 1:
                    raise FileError("an object's label must be above 0", Place(str(self.source), window.line))
                objects.append(window)
            elif window.overlap < settings.bg_threshold:
                background.append(window._replace(label=0))
        wanted = int(np.float32(settings.batch_size) * np.float32(settings.fg_fraction))
        self._pools = [background] * (settings.batch_size - wanted) + [objects] * wanted
        self._windows = len(objects) + len(background)
        if not all(self._pools):
            raise FileError(
                f"a batch needs {wanted} objects and {settings.batch_size - wanted} background windows, "
                f"but the thresholds leave {len(objects):,} and {len(background):,} to draw from"
            )

    def records(self, epoch: int, first_row: int) -> Iterator[int]:
        return iter(range(first_row, self._windows))

    def shapes(self, first: int) -> list[Shape]:
        return [(3, self._side, self._side), ()]

    def load(self, records: Sequence[int], draws: Draws) -> list[Floats]:
        windows = [pool[int(draw * len(pool))] for pool, draw in zip(self._pools, draws[:, 0], strict=True)]
        mirrored = (draws[:, 2] < 0.5) & self.params.transform_param.mirror
        batch = in_parallel(lambda pair: self._warp(*pair), list(zip(windows, mirrored, strict=True)))
        return [np.array(batch), np.array([window.label for window in windows], np.float32)]

    def _centre_of_mean(self, transform: TransformParams) -> Floats:
        check_mean_values(transform, 3)
        mean, side = transform.read_mean(self.context), self._side
        if transform.mean_file is not None:
            start = (mean.shape[2] - side) // 2
            if len(mean) != 3 or start < 0 or start + side > mean.shape[1]:
                raise ShapeError(f"mean_file has shape {mean.shape}, which does not cover (3, {side}, {side})")
            mean = mean[:, start : start + side, start : start + side]
        return mean

    def _warp(self, window: Window, mirrored: bool) -> Floats:
        """What lies outside the image is zero."""
        settings, side, place = self.params.window_data_param, self._side, Place(str(self.source), window.line)
        try:
            pixels = images.decode(find_listed(settings.root_folder, window.image, place), colour=True)
        except CaffeError as error:
            raise error.at(place) from error.__cause__
        left, top, right, bottom = self._with_context(window.box)
        rows, down = _fit(top, bottom, pixels.shape[1], side, False)
        columns, across = _fit(left, right, pixels.shape[2], side, mirrored)
        if any(span.start >= span.stop for span in (rows, down, columns, across)):
            raise FileError(f"the window is empty, or outside its image of shape {pixels.shape}", place)
        patch = images.resize(pixels[:, rows, columns], down.stop - down.start, across.stop - across.start)
        item = np.zeros((3, side, side), np.float32)
        mean = np.broadcast_to(self._mean, item.shape)[:, down, across]
        item[:, down, across] = ((patch[:, :, ::-1] if mirrored else patch) - mean) * np.float32(settings.scale)
        return item

    def _with_context(self, box: Box) -> Sequence[int]:
        settings = self.params.window_data_param
        if not settings.context_pad and settings.crop_mode == "warp":
            return box
        corner = np.array(box[:2], np.float32)
        half = (np.array(box[2:], np.float32) - corner + 1) / 2
        growth = np.float32(self._side / (self._side - 2 * settings.context_pad))
        reach = growth * (half.max() if settings.crop_mode == "square" else half)
        return [_round(edge) for edge in (*(corner + half - reach), *(corner + half + reach))]


def _fit(first: int, last: int, size: int, side: int, mirrored: bool) -> tuple[slice, slice]:
    """Along one axis: the part of a window that is inside the image, and where that goes in the top."""
    inside, zoom = slice(max(first, 0), min(last + 1, size)), np.float32(side / max(last - first + 1, 1))
    start = _round((last + 1 - inside.stop if mirrored else inside.start - first) * zoom)
    return inside, slice(start, min(start + _round((inside.stop - inside.start) * zoom), side))


def _round(value: float | np.float32) -> int:
    """Halves go away from zero, as in C."""
    return int(math.copysign(math.floor(abs(float(value)) + 0.5), value))


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [WindowData]
