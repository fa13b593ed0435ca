"""What Convolution and Deconvolution have in common."""

import torch
from torch import Tensor

from caffe_core import Layer, Shape, ShapeError, Tops, Weight, at_least
from caffe_standard_layers.common.filters import ConvolutionParams, Geometry


class Filtering(Layer[ConvolutionParams]):
    """Applies the same filters to each bottom, over any number of spatial axes."""

    bottoms = at_least(1)
    tops = at_least(1)

    @property
    def itemwise(self) -> bool:  # type: ignore[override]
        return self.params.axis > 0

    def output_size(self, geometry: Geometry, size: Shape) -> Shape:
        raise NotImplementedError

    def weight_channels(self, channels: int) -> tuple[int, int]:
        """The first two axes of the weights, for a bottom with this many channels."""
        raise NotImplementedError

    def filter(self, images: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        """Filters images with one batch axis and at least one spatial axis."""
        raise NotImplementedError

    def reshape(self, *bottoms: Shape) -> list[Shape]:
        params = self.params
        batch, channels, size = params.split(bottoms[0])
        if len(set(bottoms)) > 1:
            raise ShapeError(f"all bottoms need one shape, but they have {', '.join(map(str, bottoms))}")
        if not channels or channels % params.group or params.num_output % params.group:
            raise ShapeError(
                f"group {params.group} must divide the bottom's {channels} channels and num_output {params.num_output}"
            )
        return [(*batch, params.num_output, *self.output_size(params.geometry(len(size)), size))] * len(bottoms)

    def weights(self, *bottoms: Shape) -> list[Weight]:
        params = self.params
        _, channels, size = params.split(bottoms[0])
        filters = Weight((*self.weight_channels(channels), *params.geometry(len(size)).kernel), params.weight_filler)
        return [filters, Weight((params.num_output,), params.bias_filler)] if params.bias_term else [filters]

    def forward(self, *inputs: Tensor) -> Tops:
        count = len(inputs) - 1 - self.params.bias_term
        weight, bias = inputs[count], inputs[-1] if self.params.bias_term else None
        tops = [self._apply(bottom, weight, bias) for bottom in inputs[:count]]
        return tops[0] if count == 1 else tops

    def _apply(self, bottom: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        batch, images = self.params.as_images(bottom)
        if images.ndim == 2:
            top = self.filter(images[..., None], weight[..., None], bias, Geometry((1,), (1,), (0,), (1,)))[..., 0]
        else:
            top = self.filter(images, weight, bias, self.params.geometry(images.ndim - 2))
        return top if len(batch) == 1 else top.reshape(*batch, *top.shape[1:])

    def filter_slices(self, images: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        """Filters each slice across the first spatial axis. torch stops at three axes; this takes one away."""
        slices = self.filter(images.transpose(1, 2).flatten(0, 1), weight, None, geometry.inner())
        return torch.unflatten(slices, 0, (images.shape[0], images.shape[2])).transpose(1, 2)
