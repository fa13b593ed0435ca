"""Rules that the recorded cases do not reach."""

import itertools
import math

import pytest
import torch
from hypothesis import assume, given, settings, strategies as st

from caffe_core import CaffeError
from tests.building import assert_near, feed, layer, net_of, randomised


def through(kind, block, x, **options):
    net = net_of("force_backward: true", feed("x", *x.shape), layer(kind, "y", "x", settings=block), **options)
    return net, net.forward(x=x)["y"].cpu()


def counting(*shape):
    return torch.arange(1.0, 1 + math.prod(shape)).view(shape)


@pytest.mark.parametrize("tuned", [False, True])
def test_one_window_may_overhang_by_less_than_the_stride(tuned, device):
    block = "convolution_param { num_output: 1 kernel_size: 3 stride: 2 weight_filler { value: 1 } }"
    _, y = through("Convolution", block, counting(1, 1, 2, 2), tuned=tuned, device=device)
    assert y.tolist() == [[[[10]]]]  # as BVLC Caffe gives


def test_deconvolution_over_four_spatial_axes(device):
    block = """convolution_param { num_output: 1 kernel_size: [3, 1, 1, 2] stride: [2, 1, 1, 1] pad: [1, 0, 0, 0]
        weight_filler { value: 1 } bias_filler { value: 0.5 } }"""
    _, y = through("Deconvolution", block, counting(1, 1, 2, 1, 1, 2), device=device)
    assert y[0, 0, :, 0, 0].tolist() == [[1.5, 3.5, 2.5], [4.5, 10.5, 6.5], [3.5, 7.5, 4.5]]  # as BVLC Caffe gives


def window_by_window(x, method, kernel, stride, pad, rounding):
    def spans(n, k, s, p):
        count = rounding((n + 2 * p - k) / s) + 1
        count -= any(pad) and (count - 1) * s >= n + p
        return [(start, min(start + k, n + p)) for start in range(-p, count * s - p, s)]

    rows, columns = map(spans, x.shape[2:], kernel, stride, pad)
    assume(rows and columns and rows[-1][0] < x.shape[2] and columns[-1][0] < x.shape[3])
    y = x.new_empty(*x.shape[:2], len(rows), len(columns))
    for (i, (top, bottom)), (j, (left, right)) in itertools.product(enumerate(rows), enumerate(columns)):
        window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        y[:, :, i, j] = (
            window.amax((2, 3)) if method == "MAX" else window.sum((2, 3)) / ((bottom - top) * (right - left))
        )
    return y


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("channels", [3, 2500], ids=["small", "large"])
def test_pooling_lays_out_any_windows_as_caffe_does(method, channels, device):
    @settings(max_examples=60)
    @given(pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 9) if channels == 3 else pairs(8, 11), st.booleans())
    def check(kernel, stride, pad, size, ceil):
        pad, x = (pad[0] % kernel[0], pad[1] % kernel[1]), torch.randn(1, channels, *size)
        expected = window_by_window(x, method, kernel, stride, pad, math.ceil if ceil else math.floor)
        sizes = zip(("kernel", "stride", "pad"), (kernel, stride, pad), strict=True)
        block = f"pool: {method} ceil_mode: {ceil} " + " ".join(
            f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in sizes
        )
        for tuned in (False, True):
            assert_near(through("Pooling", f"pooling_param {{ {block} }}", x, tuned=tuned, device=device)[1], expected)

    check()


STOCHASTIC = "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }"


def test_stochastic_pooling_weights_by_value_in_the_test_phase(device):
    _, y = through("Pooling", STOCHASTIC, torch.tensor([[[[1.0, 3, 0], [0, 4, 0]]]]), device=device)
    assert y.tolist() == [[[[(1 + 9 + 16) / 8, 0]]]]


def test_stochastic_pooling_samples_in_proportion_and_passes_the_gradient_to_the_sample(device):
    x = torch.tensor([[0.0, 1], [3, 4]]).expand(100, 200, 2, 2)
    net, y = through("Pooling", STOCHASTIC, x, phase="train", device=device)
    assert [y.eq(value).float().mean().item() for value in (0, 1, 3, 4)] == pytest.approx(
        [0, 1 / 8, 3 / 8, 4 / 8], abs=0.012
    )
    net.backward(y=torch.ones_like(y))
    assert torch.equal(net.blobs["x"].diff.cpu(), (x == y).float())


def test_dropout_scales_what_it_keeps(device):
    _, y = through("Dropout", "dropout_param { dropout_ratio: 0.75 }", torch.ones(20000), phase="train", device=device)
    assert y.unique().tolist() == [0, 4]
    assert y.mean().item() == pytest.approx(1, abs=0.05)


def test_a_constant_input_gives_mvn_a_finite_gradient():
    net, y = through("MVN", "mvn_param { eps: 0.5 }", torch.ones(1, 1, 1, 2))
    net.backward(y=torch.tensor([[[[1.0, 0]]]]))
    assert (y.flatten().tolist(), net.blobs["x"].diff.flatten().tolist()) == ([0, 0], [1, -1])


def test_an_identical_pair_gives_the_contrastive_loss_a_finite_gradient():
    lines = (feed("a", 1, 2), feed("b", 1, 2), feed("same", 1), layer("ContrastiveLoss", "loss", "a b same"))
    net = net_of("force_backward: true", *lines)
    assert net.forward(a=[[1, 2]], b=[[1, 2]], same=[0])["loss"].item() == 0.5
    net.backward()
    assert net.blobs["a"].diff.tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("scores", "label", "expected"), [([1, 1], 1, 0), ([1, 2], 1, 1), ([math.nan, 0], 0, 0), ([1, 2], 7, 0)]
)
def test_accuracy_counts_ties_nan_and_no_labels_as_misses(scores, label, expected):
    accuracy = layer("Accuracy", "y", "x label", settings="accuracy_param { ignore_label: 7 }")
    assert (
        net_of(feed("x", 1, 2), feed("label", 1), accuracy).forward(x=[scores], label=[label])["y"].item() == expected
    )


def test_slice_into_eltwise_max_is_right_after_a_fused_convolution(device):
    net = net_of(
        feed("x", 2, 3, 5, 5),
        layer("Convolution", "conv", "x", settings="convolution_param { num_output: 8 kernel_size: 3 }"),
        layer("Slice", "slice", "conv", "a b"),
        layer("Eltwise", "y", "a b", settings="eltwise_param { operation: MAX }"),
        device=device,
    )
    x, (weight, bias) = torch.randn(2, 3, 5, 5), (blob.data.cpu() for blob in randomised(net).params["conv"])
    assert_near(net.forward(x=x)["y"], torch.maximum(*torch.conv2d(x, weight, bias).chunk(2, dim=1)))


@pytest.mark.parametrize(
    ("kind", "block", "message"),
    [
        ("Convolution", "convolution_param { num_output: 1 }", "needs kernel_size"),
        ("Convolution", "convolution_param { num_output: 1 kernel_h: 1 }", "both kernel_h and kernel_w"),
        ("Convolution", "convolution_param { num_output: 1 kernel_size: [1, 1, 1] }", "given for 3 spatial axes"),
        ("Deconvolution", "convolution_param { num_output: 1 kernel_size: 1 pad: 2 }", "leaves nothing"),
        ("Pooling", "pooling_param { kernel_size: 2 pad: 2 }", "less than the kernel"),
        ("Pooling", "pooling_param { kernel_size: 2 global_pooling: true }", "give one of"),
        ("Pooling", "pooling_param { kernel_size: 9 }", "too large"),
        ("Pooling", "pooling_param { kernel_size: 2 round_mode: CEIL ceil_mode: false }", "disagree"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 4294967295 }", "stride must be less than"),
        ("LRN", "lrn_param { local_size: 4294967295 }", "local_size must be less than"),
        ("LRN", "lrn_param { local_size: 4 }", "local_size must be odd, not 4"),
        ("Reshape", "reshape_param { shape { dim: [-1, -1] } }", "-1 only once"),
        ("Reshape", "reshape_param { shape { dim: [1, 2, 4, 4, 0] } }", "no axis to copy"),
        ("Slice", "slice_param { slice_point: 1 }", "need 0 slice_point"),
        ("ArgMax", "argmax_param { top_k: 3 axis: 1 }", "top_k 3 is more than the 2"),
        ("Scale", "scale_param { num_axes: 4 }", "runs past"),
        ("Exp", "exp_param { base: 0 }", "base must be above 0"),
        ("Tile", "tile_param { tiles: 2000000000 }", "the limit is"),
    ],
)
def test_what_caffe_rejects_is_refused(kind, block, message):
    with pytest.raises(CaffeError, match=f'net.prototxt:3: layer "y": .*{message}'):
        through(kind, block, torch.zeros(1, 2, 4, 4))


@pytest.mark.parametrize("labels", [(3, 2), (6,), (1, 2, 3)])
def test_labels_with_their_axes_in_another_order_are_refused_as_in_caffe(labels):
    loss = layer("SoftmaxWithLoss", "loss", "x label", settings="softmax_param { axis: 2 }")
    with pytest.raises(CaffeError, match="must agree in their first axis"):
        net_of(feed("x", 2, 3, 4), feed("label", *labels), loss)


def test_an_image_without_channels_is_refused():
    with pytest.raises(CaffeError, match=r"a bottom of shape \(1, 0, 4, 4\) has no channels"):
        through("Pooling", "pooling_param { kernel_size: 2 }", torch.zeros(1, 0, 4, 4))
