"""R-CNN's way of detecting: classify a warped crop of each proposed window."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffe import io
from caffe.blob import Floats
from caffe.classifier import PreprocessingNet
from caffe_core import StrPath


class Detector(PreprocessingNet):
    """With `context_pad`, so many pixels on each side of the net's input show what is around the window."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name, self.context_pad = self.inputs[0], context_pad
        # What preprocessing turns into zeros, for context that lies outside the image.
        self.crop_mean = self.transformer.deprocess(name, np.zeros(self.blobs[name].shape[1:]))

    def detect_windows(self, images_windows: Iterable[tuple[StrPath, Iterable[ArrayLike]]]) -> list[dict[str, Any]]:
        """Takes pairs of an image's file and its windows, each as (top, left, bottom, right)."""
        found, crops = [], []
        for filename, windows in images_windows:
            image = io.load_image(filename)
            for window in windows:
                found.append({"window": window, "filename": filename})
                crops.append(self.crop(image, window))
        scores = self._scores(crops) if crops else ()
        return [{**facts, "prediction": row} for facts, row in zip(found, scores, strict=True)]

    def crop(self, im: Floats, window: ArrayLike) -> Floats:
        first, last = np.asarray(window, float).reshape(2, 2)
        if not self.context_pad:
            return im[_area(first, last)]
        size = self.crop_dims
        sides = last - first + 1
        reach = sides / 2 * size / (size - 2 * self.context_pad)
        low, high = np.round(first + sides / 2 - reach), np.round(first + sides / 2 + reach)
        scale = size / (high - low + 1)
        start = np.round(np.maximum(-low, 0) * scale)
        low, high = low.clip(0, im.shape[:2]), high.clip(0, im.shape[:2])
        shown = np.minimum(np.round((high - low + 1) * scale), size - start)
        canvas = self.crop_mean.copy()
        canvas[_area(start, start + shown)] = io.resize_image(im[_area(low, high)], list(shown))
        return canvas


def _area(first: Iterable[float], end: Iterable[float]) -> tuple[slice, ...]:
    return tuple(slice(int(start), int(stop)) for start, stop in zip(first, end, strict=True))
