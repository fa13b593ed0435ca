"""The Triton kernels against the plain forward: on a GPU if there is one, and otherwise in Triton's interpreter."""

from functools import partial

import pytest
import torch

from caffe_core import Activation, Target
from caffe_standard_layers.common.filters import Geometry
from caffe_standard_layers.common.windows import Windows
from caffe_standard_layers.lrn import LRN, LRNParams
from caffe_standard_layers.tuning import cudnn
from tests.building import assert_near
from tests.kernels import check_kernel

pytest.importorskip("triton")
from caffe_standard_layers.tuning.gpu import convolution, lrn, windows

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
# The interpreter has no bf16.
PRECISIONS = ["fp32", "tf32", "fp16", "bf16"] if torch.cuda.is_available() else ["fp32", "tf32", "fp16"]
POINTWISE, SQUARE = Geometry((1, 1), (2, 2), (0, 0), (1, 1)), Geometry((3, 3), (1, 1), (1, 1), (1, 1))
LOPSIDED = Geometry((3, 2), (2, 1), (1, 0), (1, 2))
ACTIVATIONS = [
    Activation("relu"),
    Activation("leaky_relu", (-0.5,)),
    Activation("hardtanh", (-1, 1)),
    Activation("tanh"),
]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("shape", "outputs", "geometry"),
    [((2, 24, 5, 7), 40, POINTWISE), ((2, 16, 6, 5), 8, SQUARE), ((1, 3, 9, 8), 5, LOPSIDED)],
)
def test_convolution(shape, outputs, geometry, precision):
    check_kernel(convolution.convolution, shape, outputs, geometry, target=Target(DEVICE, precision))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda activation: activation.name)
@pytest.mark.parametrize(("prepare", "groups"), [(convolution.convolution, 1), (windows.depthwise, 16)])
def test_any_epilogue(prepare, groups, activation):
    check_kernel(prepare, (2, 16, 6, 5), 16, SQUARE, groups, activation, residual=True, target=Target(DEVICE))


def test_fp32_is_as_exact_over_a_long_sum():
    prepare = partial(convolution.convolution, tile=convolution.Tile(64, 64, 32, 4, 3))
    check_kernel(prepare, (1, 512, 3, 3), 64, SQUARE, target=Target(DEVICE))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("channels", "geometry"), [(24, SQUARE), (5, LOPSIDED)])
def test_depthwise_convolution(channels, geometry, precision):
    check_kernel(windows.depthwise, (3, channels, 9, 8), channels, geometry, channels, target=Target(DEVICE, precision))


@pytest.mark.parametrize("pooling", [Windows((3, 3), (2, 2), (0, 0)), Windows((2, 3), (1, 2), (1, 1), ceil=False)])
@pytest.mark.parametrize("channels", [3, 16])
def test_max_pooling(pooling, channels):
    x = torch.randn(2, channels, 8, 7, device=DEVICE) - 3
    assert torch.equal(windows.maximum(pooling, tuple(x.shape))(x), pooling.maximum(x))


@pytest.mark.parametrize(("size", "channels"), [(5, 32), (5, 2), (3, 7)])
def test_lrn(size, channels):
    x, plain = (
        3 * torch.randn(2, channels, 5, 6, device=DEVICE),
        LRN(LRNParams(local_size=size, alpha=0.5, beta=0.6, k=2)),
    )
    assert_near(lrn.across_channels(size, 0.5, 0.6, 2.0, x), plain.forward(x), 1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize(
    ("shape", "geometry", "groups"),
    [((2, 16, 6, 5), SQUARE, 1), ((2, 6, 9, 8), LOPSIDED, 2), ((2, 1, 5, 5), POINTWISE, 1)],
)
def test_cudnn_s_fused_convolution(shape, geometry, groups, precision):
    for residual in (False, True):
        check_kernel(cudnn.convolution, shape, 8, geometry, groups, residual=residual, target=Target(DEVICE, precision))
