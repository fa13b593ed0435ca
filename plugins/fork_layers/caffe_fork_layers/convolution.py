"""The forks' convolutions. All keep the standard layer's `forward`, so its passes tune them too."""

from caffe_core import LayerClass, Pass, Shape, ShapeError, hookimpl
from caffe_fork_layers.common.filters import ForkConvolutionParams
from caffe_standard_layers import convolution as standard


class Convolution(standard.Convolution):
    """Convolution with DeepLab's `hole`, and with NVCaffe's and Intel's choices of kernel."""

    params_type = ForkConvolutionParams


class DepthwiseConvolution(Convolution):
    """Convolution under another name: the prototxt gives `group`."""


class ConvolutionDepthwise(Convolution):
    """One filter for each channel, whatever `group` says. Blobs: filters (C, 1, *kernel), then a bias (C)."""

    def setup(self) -> None:
        self.params = self.params.model_copy(update={"group": self.params.num_output})

    def reshape(self, *bottoms: Shape) -> list[Shape]:
        _, channels, _ = self.params.split(bottoms[0])
        if channels != self.params.num_output:
            raise ShapeError(f"num_output must be the bottom's {channels} channels, not {self.params.num_output}")
        return super().reshape(*bottoms)


@hookimpl
def caffe_passes() -> list[Pass]:
    return standard.caffe_passes()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Convolution, ConvolutionDepthwise, DepthwiseConvolution]
