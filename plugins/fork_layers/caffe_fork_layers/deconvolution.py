"""Deconvolution with the forks' fields."""

from caffe_core import LayerClass, Pass, hookimpl
from caffe_fork_layers.common.filters import ForkConvolutionParams
from caffe_standard_layers import deconvolution as standard


class Deconvolution(standard.Deconvolution):
    """Deconvolution with DeepLab's `hole`, and with NVCaffe's and Intel's choices of kernel."""

    params_type = ForkConvolutionParams


@hookimpl
def caffe_passes() -> list[Pass]:
    return standard.caffe_passes()


@hookimpl
def caffe_layers() -> list[LayerClass]:
    return [Deconvolution]
