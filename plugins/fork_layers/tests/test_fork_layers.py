"""What no recorded case covers. Expected values are worked by hand, or are a standard layer's."""

import math

import pytest
import torch

from caffe_core import CaffeError, Registry
from tests.building import assert_near, feed, layer, net_of, randomised


def single(kind, block, x, *weights, tops="y", **options):
    x = torch.as_tensor(x)
    net = net_of(feed("x", *x.shape), layer(kind, "y", "x", tops, block), **options)
    for blob, values in zip(net.params["y"], weights, strict=True) if weights else ():
        blob.data = torch.tensor(values).view(blob.shape)
    return net, net.forward(x=x)["y"]


def near(top, expected):
    assert_near(top, torch.tensor(expected, dtype=torch.float32))


@pytest.mark.parametrize(
    ("fields", "learned", "expected"),
    [
        ("scale_bias: true", [[3], [1]], 3 * (10 - 2) / 4 + 1),
        ("bias_filler { } engine: CUDNN use_global_stats: false", [[3], [1]], 3 * (10 - 2) / 4 + 1),
        ("scale_bias: false", [], (10 - 2) / 4),
        ("filler { } bias_filler { }", [[3], [1]], 3 * (10 - 2 / 4) / 2 + 1),
        ("bias_term: false", [[3]], 3 * (10 - 2 / 4) / 2),
        ("engine: MKLDNN", [], (10 - 2 / 4) / 2),
    ],
)
def test_only_nvcaffe_s_batch_norm_takes_its_statistics_as_stored(fields, learned, expected, device):
    _, top = single("BatchNorm", f"batch_norm_param {{ {fields} }}", [[10]], [2], [16], [4], *learned, device=device)
    near(top, [[expected]])


def test_nvcaffe_s_averages_start_from_the_second_batch_and_survive_a_snapshot(device):
    block = "batch_norm_param { scale_bias: true moving_average_fraction: 0.75 }"
    net, top = single("BatchNorm", block, [[7], [9]], phase="train", device=device)
    near(top, [[-1], [1]])
    net.forward(x=[[0], [4]])
    resumed, _ = single("BatchNorm", block, [[0], [4]], phase="train", device=device)
    resumed.graph.nodes[1].layer.set_state(net.graph.nodes[1].layer.get_state())
    for each in (net, resumed):
        each.forward(x=[[2], [10]])
        assert [blob.data.item() for blob in each.params["y"][:2]] == [0.75 * 2 + 0.25 * 6, 0.75 * 4 + 0.25 * 16]


def test_pspnet_s_bn_learns_its_statistics_unless_frozen(device):
    weights, options = ([3], [1], [2], [16]), {"phase": "train", "device": device}
    net, top = single("BN", "bn_param { momentum: 0.5 }", [[4], [8]], *weights, **options)
    near(top, [[-2], [4]])
    assert [blob.data.item() for blob in net.params["y"][2:]] == [4, 10]
    net, top = single("BN", "bn_param { frozen: true }", [[4], [8]], *weights, **options)
    near(top, [[2.5], [5.5]])
    assert [blob.data.item() for blob in net.params["y"][2:]] == [2, 16]


def test_the_block_picks_the_normalize(device):
    net, top = single("Normalize", "normalize_param { }", [[3, -4]], tops="y norm", device=device)
    near(top, [[[[0.6]], [[-0.8]]]])
    near(net.blobs["norm"].data, [[[[5]]]])
    _, top = single("Normalize", 'normalize_param { normalize_type: "L1" }', [[3, -1]], device=device)
    near(top.flatten(), [0.75, -0.25])
    near(single("Normalize", "", [[3, -4]], 10, device=device)[1], [[6, -8]])


@pytest.mark.parametrize(
    ("kind", "forks", "standard"),
    [
        ("Convolution", "hole: 2 conv_algorithm: winograd", "dilation: 2"),
        ("Convolution", "hole_h: 2 hole_w: 3", "dilation: 2 dilation: 3"),
        ("Convolution", 'cudnn_convolution_algo_seeker: FINDEX conv_algos_override: "1,1,1"', ""),
        ("Deconvolution", "hole: 2", "dilation: 2"),
    ],
)
def test_a_convolution_s_added_fields_mean_standard_ones(kind, forks, standard, device):
    blocks = [f"convolution_param {{ num_output: 2 kernel_size: 3 {fields} }}" for fields in (forks, standard)]
    nets = [net_of(feed("x", 1, 2, 9, 9), layer(kind, "y", "x", settings=block), device=device) for block in blocks]
    x = torch.randn(1, 2, 9, 9)
    assert_near(*(randomised(net).forward(x=x)["y"] for net in nets))


@pytest.mark.parametrize("kind", ["Convolution", "ConvolutionDepthwise", "DepthwiseConvolution"])
@pytest.mark.parametrize("norm", ["bn_param { bn_mode: INFERENCE }", "batch_norm_param { scale_bias: true }"])
def test_a_fork_s_convolution_is_fused_with_its_norm_and_rectifier(kind, norm):
    lines = (
        feed("x", 1, 4, 9, 9),
        layer(kind, "c", "x", settings="convolution_param { num_output: 4 group: 4 kernel_size: 3 hole: 2 }"),
        layer("BN" if norm.startswith("bn") else "BatchNorm", "n", "c", settings=norm),
        layer("ReLU6", "y", "n"),
    )
    net, steps, x = randomised(net_of(*lines, registry=Registry())), [], 9 * torch.randn(1, 4, 9, 9)
    with net.watch(lambda step, tops: steps.append([node.name for node in step.nodes])):
        assert_near(net.forward(x=x)["y"], randomised(net_of(*lines, tuned=False)).forward(x=x)["y"])
    assert steps == [["c", "n", "y"]]


@pytest.mark.parametrize(
    ("fields", "phase", "values"),
    [
        ("scale_train: false", "train", [0, 1]),
        ("scale_train: false", "test", [0.25]),
        ("sample_weights_test: true", "test", [0, 4]),
    ],
)
def test_dropout_scales_and_samples_as_its_fields_say(fields, phase, values, device):
    block = f"dropout_param {{ dropout_ratio: 0.75 {fields} }}"
    assert single("Dropout", block, torch.ones(1, 200), phase=phase, device=device)[1].unique().tolist() == values


@pytest.mark.parametrize(
    ("kind", "block", "expected"),
    [
        ("Mish", "", [[x * math.tanh(math.log1p(math.exp(x))) for x in (-2, 1, 8)]]),
        ("ReLU6", "relu6_param { negative_slope: 0.25 }", [[-0.5, 1, 6]]),
        (
            "Pooling",
            "pooling_param { pool: AVE kernel_size: 2 pad: 1 avg_include_pad: false }",
            [[-2, -0.5, 4.5, 8]] * 2,
        ),
        ("Pooling", "pooling_param { kernel_h: 1 kernel_w: 2 stride: 2 torch_pooling: true }", [[1]]),
        ("Interp", "interp_param { shrink_factor: 2 zoom_factor: 4 }", [[-2, -0.5, 1, 4.5, 8]]),
        ("Upsample", "", [[-2, 1, 8]]),
    ],
)
def test_a_row_of_three_values(kind, block, expected, device):
    near(single(kind, block, [[[[-2, 1, 8]]]], device=device)[1][0, 0], expected)


def test_reorg_in_reverse_spreads_channels_over_space(device):
    _, top = single("Reorg", "reorg_param { stride: 2 reverse: true }", torch.arange(8).view(1, 8, 1, 1), device=device)
    assert top[0].tolist() == [[[0, 2], [4, 6]], [[1, 3], [5, 7]]]


def test_deeplab_s_old_format_is_read():
    lines = (
        'input: "x" input_dim: [1, 1, 5, 5]',
        'layers { bottom: "x" top: "c" type: CONVOLUTION convolution_param { num_output: 1 kernel_size: 2 hole: 3 } }',
        'layers { bottom: "c" top: "y" type: INTERP interp_param { zoom_factor: 8 } }',
    )
    assert net_of(*lines).forward()["y"].shape == (1, 1, 9, 9)


@pytest.mark.parametrize(
    ("kind", "bottoms", "block", "message"),
    [
        ("Axpy", "x x x", "", "one value for each item and channel"),
        ("BN", "x", "bn_param { frozn: true }", 'did you mean "frozen"'),
        ("BN", "x", "bn_param { bn_mode: INFER }", "LEARN, INFERENCE"),
        ("BatchNorm", "x", "batch_norm_param { scale_bais: true }", 'did you mean "scale_bias"'),
        ("Convolution", "x", "convolution_param { num_output: 1 kernel_size: 1 hole: 2 dilation: 2 }", "give one of"),
        ("ConvolutionDepthwise", "x", "convolution_param { num_output: 2 kernel_size: 1 }", "bottom's 4 channels"),
        ("CropCenter", "x", "crop_center_param { crop_size: [0, 0, 0, 2] }", "leaves nothing"),
        ("Interp", "x", "interp_param { height: 3 }", "or height and width"),
        ("Reorg", "x", "reorg_param { stride: 2 }", "must divide the bottom's height"),
        ("ShuffleChannel", "x", "shuffle_channel_param { group: 3 }", "must divide"),
        ("Upsample", "x x", "upsample_param { upsample_h: 3 }", "both upsample_h and upsample_w"),
    ],
)
def test_a_mistake_is_refused_with_its_place(kind, bottoms, block, message):
    with pytest.raises(CaffeError, match=f'net.prototxt:2: layer "y": .*{message}'):
        net_of(feed("x", 1, 4, 3, 3), layer(kind, "y", bottoms, settings=block))


def test_a_mask_that_points_outside_the_top_is_refused(device):
    net = net_of(feed("x", 1, 1, 1, 1), layer("Upsample", "y", "x x"), device=device)
    with pytest.raises(CaffeError, match=r'layer "y": the mask.s position 4 is out of range'):
        net.forward(x=[[[[4]]]])
