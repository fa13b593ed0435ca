"""The passes fuse what they should, and each kernel agrees with a convolution in double precision."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from math import inf, nan

import pytest
import torch

from caffe_core import Activation, ChannelAffine, Target
from caffe_standard_layers.common.filters import POINTWISE, Geometry
from caffe_standard_layers.tuning import onednn, portable, row_sums, winograd
from caffe_standard_layers.tuning.jobs import Product
from tests.building import assert_near, fashion, feed, layer, net_of, randomised
from tests.kernels import check_kernel

BF16 = Target(precision="bf16")
needs_onednn = pytest.mark.skipif(not onednn.serves(Target()), reason="torch has no oneDNN")


def steps_of(net):
    steps = []
    with net.watch(lambda step, tops: steps.append(" ".join(node.name for node in step.nodes))):
        net.forward()
    return steps


def convolution(name, bottom, outputs=4):
    return layer(
        "Convolution", name, bottom, settings=f"convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 }}"
    )


def test_a_residual_block_is_two_steps(device):
    net = net_of(
        feed("x", 1, 4, 5, 5),
        convolution("a", "x"),
        *(layer(kind, kind, "a", "a") for kind in ("BatchNorm", "Scale", "ReLU", "Dropout")),
        convolution("b", "a"),
        layer("Bias", "Bias", "b", "b"),
        layer("Eltwise", "sum", "x b"),
        layer("ReLU", "y", "sum"),
        device=device,
    )
    assert steps_of(net) == ["a BatchNorm Scale ReLU", "b Bias sum y"]


def test_batch_norm_scale_and_relu_are_one_step_in_training():
    assert steps_of(fashion(phase="train"))[:3] == ["data", "conv1", "conv1/bn conv1/scale conv1/relu"]


def test_the_plain_plan_has_a_step_for_each_layer():
    net = fashion(tuned=False)
    assert steps_of(net) == [node.name for node in net.graph.nodes]


def test_results_are_right_without_onednn(monkeypatch):
    x, expected = torch.rand(2, 1, 28, 28), fashion(tuned=False)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert_near(fashion().forward(data=x)["prob"], expected.forward(data=x)["prob"])


@needs_onednn
@pytest.mark.parametrize(
    ("shape", "pad", "dilation", "groups"),
    [
        ((1, 16, 8, 8), (1, 1), 1, 1),
        ((2, 16, 7, 13), (0, 2), 1, 2),
        ((1, 4, 1, 1), (2, 2), 1, 1),
        ((3, 8, 19, 17), (2, 6), 3, 2),
        ((2, 4, 70, 90), (1, 1), 1, 2),  # in bands of rows
        ((1, 4, 83, 90), (4, 2), 2, 1),
        ((1, 4, 7, 1100), (2, 0), 1, 1),  # a band is one row of tiles
        ((23, 4, 20, 20), (1, 1), 1, 2),  # a few images at a time
    ],
)
@pytest.mark.parametrize(("side", "kernel"), [(4, 3), (5, 3), (6, 3), (6, 5), (7, 5)])
def test_winograd_is_within_rounding_of_the_exact_convolution(side, kernel, shape, pad, dilation, groups):
    geometry = Geometry((kernel, kernel), (1, 1), pad, (dilation, dilation))
    prepare = partial(winograd.convolution, winograd.Tiling(side, kernel, dilation))
    check_kernel(prepare, shape, 12, geometry, groups, residual=groups == 2)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize(
    "activation",
    [
        *map(Activation, ("relu", "sigmoid", "tanh", "silu")),
        Activation("leaky_relu", (-0.5,)),
        Activation("hardtanh", (-1, 6)),
    ],
    ids=lambda activation: activation.name,
)
@pytest.mark.parametrize("prepare", [pytest.param(onednn.convolution, marks=needs_onednn), portable.convolution])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_kernel_applies_any_epilogue(prepare, activation, residual, groups):
    check_kernel(prepare, (2, 6, 9, 8), 4, Geometry((3, 2), (2, 1), (1, 0), (1, 2)), groups, activation, residual)


@pytest.mark.skipif(not onednn.serves(BF16), reason="the processor has no bf16")
@pytest.mark.parametrize(("channels", "groups"), [(6, 3), (1, 1)])
@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("prepare", [onednn.convolution, onednn.packed_convolution])
def test_bf16_adds_a_residual_where_torch_does_not_fuse_it(prepare, size, channels, groups):
    check_kernel(prepare, (1, channels, size, size), 6, POINTWISE, groups, residual=True, target=BF16)


@pytest.mark.parametrize("residual", [False, True])
def test_an_unfolded_convolution_is_within_rounding_of_the_exact_one(residual):
    check_kernel(portable.unfolded, (2, 6, 9, 8), 4, Geometry((3, 2), (2, 1), (1, 0), (1, 1)), residual=residual)


@pytest.mark.parametrize("zeros", [0, 0.7, 1])
@pytest.mark.parametrize("prepare", [pytest.param(onednn.linear, marks=needs_onednn), row_sums.linear, portable.linear])
def test_an_inner_product_s_kernels_agree(prepare, zeros):
    weight, bias, x = torch.randn(7, 60), torch.randn(7), torch.randn(1, 5, 4, 3) * (torch.rand(1, 5, 4, 3) >= zeros)
    kernel = prepare(Product(weight, bias, ChannelAffine(2.0, 1.0), Activation("relu"), Target()), tuple(x.shape))
    assert_near(kernel(x.to(memory_format=torch.channels_last)), (2 * (x.flatten(1) @ weight.T + bias) + 1).relu())


@pytest.mark.parametrize("nonzero", [0, 2, 59])
def test_one_item_s_inner_product_is_shared_between_threads(nonzero, monkeypatch):
    weight, x = torch.randn(7, 60), torch.randn(1, 60) * (torch.arange(60) < nonzero)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_near(row_sums.linear(Product(weight, None, None, None, Target()), (1, 60))(x), x @ weight.T)


def with_every_kernel(**options):
    lines = (
        feed("x", 1, 64, 32, 32),
        convolution("wide", "x", 128),
        layer("ReLU", "relu", "wide", "wide"),
        layer("Pooling", "pool", "wide", settings="pooling_param { kernel_size: 3 stride: 2 }"),
        *(layer(kind, kind, "pool", "pool") for kind in ("BatchNorm", "Scale", "ReLU")),
        convolution("narrow", "pool", 8),
        layer("Deconvolution", "up", "narrow", settings="convolution_param { num_output: 8 kernel_size: 4 stride: 2 }"),
        layer("Convolution", "mixed", "up", settings="convolution_param { num_output: 128 kernel_size: 1 }"),
        layer("SPP", "bins", "mixed", settings="spp_param { pyramid_height: 2 }"),
        layer("InnerProduct", "y", "bins", settings="inner_product_param { num_output: 2048 }"),
    )
    return randomised(net_of(*lines, **options))


def test_a_net_large_enough_for_every_kernel_agrees_with_the_plain_plan_at_each_size(device):
    tuned, plain = with_every_kernel(device=device), with_every_kernel(tuned=False)
    for shape in [(1, 64, 32, 32), (3, 64, 45, 31), (1, 64, 6, 6), (1, 64, 32, 32), (1, 64, 32, 32)]:
        x = torch.randn(shape)
        assert_near(tuned.forward(x=x)["y"], plain.forward(x=x)["y"], 1e-5)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_result_has_the_same_bits_however_often_the_net_has_run(precision):
    net, x = with_every_kernel(precision=precision), torch.randn(1, 64, 32, 32)
    first = net.forward(x=x)["y"]
    for other in (torch.zeros_like(x), torch.randn_like(x)):
        net.forward(x=other)
    assert net.forward(x=x)["y"].equal(first)


def test_a_net_that_keeps_meeting_new_sizes_agrees_with_the_plain_plan():
    lines = (
        feed("x", 1, 48, 9, 9),
        convolution("a", "x", 48),
        layer("Eltwise", "sum", "x a"),
        layer("Deconvolution", "up", "sum", settings="convolution_param { num_output: 16 kernel_size: 4 stride: 2 }"),
        layer(
            "Convolution", "y", "up", settings="convolution_param { num_output: 48 kernel_size: 3 stride: 2 pad: 1 }"
        ),
    )
    tuned, plain = (randomised(net_of(*lines, tuned=each)) for each in (True, False))
    for size in product(range(7, 15), range(5, 12)):
        x = torch.randn(1, 48, *size)
        assert_near(tuned.forward(x=x)["y"], plain.forward(x=x)["y"], 1e-5)


def test_a_net_stays_on_its_device_in_a_thread_with_another_default(device):
    net, x = with_every_kernel(device=device), torch.randn(1, 64, 36, 28)

    def elsewhere():
        with torch.device("meta"):
            return [net.forward(x=x)["y"] for _ in range(3)]

    with ThreadPoolExecutor(1) as pool:
        for top in pool.submit(elsewhere).result():
            assert top.device == net.device
            assert_near(top, with_every_kernel(tuned=False).forward(x=x)["y"], 1e-5)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_size: 4 stride: 2 pad: 1",
        "kernel_size: [3, 5] stride: [2, 3] pad: [0, 2] bias_term: false",
        "kernel_size: 2 stride: 2",
        "kernel_size: 3 pad: 2",
    ],
)
def test_a_deconvolution_run_as_a_convolution_agrees_with_the_plain_one(window, groups):
    lines = (
        feed("x", 2, 4, 5, 6),
        layer("Deconvolution", "y", "x", settings=f"convolution_param {{ num_output: 8 group: {groups} {window} }}"),
        *(layer(kind, kind, "y", "y") for kind in ("Scale", "TanH")),
    )
    tuned, plain = (randomised(net_of(*lines, tuned=each)) for each in (True, False))
    assert steps_of(tuned) == ["y Scale TanH"]
    for x in (torch.randn(2, 4, 5, 6), torch.randn(1, 4, 9, 3), torch.randn(0, 4, 5, 6)):
        assert_near(tuned.forward(x=x)["y"], plain.forward(x=x)["y"], 1e-5)


@pytest.mark.parametrize("channels", [3, 64])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 2, 0), (3, 1, 1), (8, 2, 3), (1, 2, 0)])
def test_max_pooling_s_kernels_agree_with_the_plain_one(kernel, stride, pad, channels):
    window = f"pooling_param {{ kernel_size: {kernel} stride: {stride} pad: {pad} }}"
    lines = (feed("x", 3, channels, 24, 37), layer("Pooling", "y", "x", settings=window))
    tuned, plain = net_of(*lines), net_of(*lines, tuned=False)
    for x in -torch.rand(3, 3, channels, 24, 37):
        assert tuned.forward(x=x)["y"].equal(plain.forward(x=x)["y"])


def test_a_softmax_over_two_classes_at_many_places_is_their_sigmoid():
    net = net_of(feed("x", 2, 100, 2), layer("Softmax", "y", "x", settings="softmax_param { axis: 2 }"))
    x = torch.randn(2, 100, 2)
    assert_near(net.forward(x=x)["y"], (x - x.flip(2)).sigmoid(), 1e-6)


@needs_onednn
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_max_pooling_passes_over_nan_at_every_call_as_caffe_does(precision):
    pooling = layer("Pooling", "y", "x", settings="pooling_param { kernel_size: 2 stride: 2 }")
    net, row = net_of(feed("x", 1, 1, 2, 8), pooling, precision=precision), [nan, 1, nan, nan, -inf, -inf, inf, 0]
    least = torch.finfo().min
    for _ in range(4):
        assert net.forward(x=[[[row, row]]])["y"].flatten().tolist() == [1, least, least, inf]


@pytest.mark.parametrize("options", [{}, {"tuned": False}, {"phase": "train"}, {"precision": "int8"}], ids=str)
@pytest.mark.parametrize("window", ["stride: 2 dilation: 2", "stride: 3"])
def test_windows_that_all_lie_in_the_padding_give_the_bias(window, options):
    settings = f"convolution_param {{ num_output: 32 kernel_size: 1 pad: 1 {window} }}"
    net = randomised(net_of(feed("x", 4, 32, 9, 1), layer("Convolution", "y", "x", settings=settings), **options))
    x = torch.randn(4, 32, 9, 1)
    if net.precision == "int8":
        net.calibrate(x)
    for _ in range(3):
        top = net.forward(x=x)["y"]
        assert_near(top, net.params["y"][1].data.view(-1, 1, 1).expand_as(top), 1e-6)


@pytest.mark.skipif(not onednn.serves(BF16), reason="the processor has no bf16")
def test_bf16_does_not_round_an_input_before_its_mean_is_taken_off():
    scale = "scale_param { bias_term: true bias_filler { value: -1000 } }"
    net = net_of(feed("x", 1, 16, 3, 3), layer("Scale", "y", "x", settings=scale), precision="bf16")
    x = (1000 + torch.rand(1, 16, 3, 3)).to(memory_format=torch.channels_last)
    assert_near(net.forward(x=x)["y"], x - 1000)


def test_autocast_changes_neither_a_call_nor_those_after_it(device):
    net, x = with_every_kernel(device=device), torch.randn(1, 64, 32, 32)
    expected = with_every_kernel(tuned=False).forward(x=x)["y"]
    with torch.autocast(net.device.type):
        assert_near(net.forward(x=x)["y"], expected, 1e-5)
    assert_near(net.forward(x=x)["y"], expected, 1e-5)
