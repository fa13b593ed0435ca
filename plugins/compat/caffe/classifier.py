"""A net that takes images and gives their classes' scores."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from caffe import TEST, io
from caffe.blob import Floats
from caffe.net import Net
from caffe_core import StrPath

_CENTRE = 4  # among an image's ten crops


class PreprocessingNet(Net):
    """A net with a `transformer` for its first input."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        name = self.inputs[0]
        self.crop_dims = np.array(self.blobs[name].shape[2:])
        self.transformer = io.Transformer({name: tuple(self.blobs[name].shape)})
        self.transformer.set_transpose(name, (2, 0, 1))
        given = {"mean": mean, "input_scale": input_scale, "raw_scale": raw_scale, "channel_swap": channel_swap}
        for setting, value in given.items():
            if value is not None:
                getattr(self.transformer, f"set_{setting}")(name, value)

    def _scores(self, images: Iterable[ArrayLike]) -> Floats:
        name = self.inputs[0]
        batch = np.array([self.transformer.preprocess(name, image) for image in images])
        return self.forward_all(None, **{name: batch})[self.outputs[0]]


class Classifier(PreprocessingNet):
    """Images are resized to `image_dims`, by default the input's size, and cropped from there."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: Sequence[int] | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.image_dims = list(self.crop_dims) if image_dims is None else image_dims

    def predict(self, inputs: Iterable[ArrayLike], oversample: bool = True) -> Floats:
        """A row of scores for each (height, width, channels) image: the mean over ten crops, or the centre's."""
        crops = [io.ten_crops(io.resize_image(image, self.image_dims), list(self.crop_dims)) for image in inputs]
        if not oversample:
            return self._scores(ten[_CENTRE] for ten in crops)
        scores: Floats = self._scores(crop for ten in crops for crop in ten).reshape(len(crops), 10, -1).mean(1)
        return scores
