"""The forks' batch normalisations, each as a scale and a shift for every channel."""

from torch import Tensor

from caffe_core import ChannelAffine, Shape, ShapeError
from caffe_standard_layers.common.channels import along_channels


def channels_of(bottom: Shape) -> int:
    if len(bottom) < 2:
        raise ShapeError(f"needs a bottom with a batch and channels, not of shape {bottom}")
    return bottom[1]


def moments(bottom: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    axes = [0, *range(2, bottom.ndim)]
    mean = bottom.mean(axes)
    return mean, (bottom - along_channels(mean, bottom)).square().mean(axes)


def follow(stored: Tensor, latest: Tensor, kept: float) -> None:
    """Moves a running average. An empty batch, whose moments are NaN, leaves it as it is."""
    latest = latest.detach().view_as(stored)
    stored.lerp_(latest.where(~latest.isnan(), stored), 1 - kept)


def standardising(mean: Tensor, variance: Tensor, eps: float, *learned: Tensor) -> ChannelAffine:
    """`(x - mean) / sqrt(variance + eps)`, and then any learned scale and shift."""
    scale = (variance.flatten() + eps).rsqrt()
    return ChannelAffine(scale, -mean.flatten() * scale).then(ChannelAffine(*map(Tensor.flatten, learned)))


def applied(affine: ChannelAffine, bottom: Tensor) -> Tensor:
    scale, shift = (along_channels(by, bottom) if isinstance(by, Tensor) else by for by in (affine.scale, affine.shift))
    return bottom * scale + shift
