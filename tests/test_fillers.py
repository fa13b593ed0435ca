import math

import pytest
import torch

from caffe_core import CaffeError
from tests.building import feed, layer, net_of


def filled(filler, device="cpu", kernel=5):
    """Filters of shape (60, 40, 5, 5): fan_in is 1000 and fan_out 1500."""
    block = f"convolution_param {{ num_output: 60 kernel_size: {kernel} weight_filler {{ {filler} }} }}"
    return (
        net_of(feed("x", 1, 40, 8, 8), layer("Convolution", "y", "x", settings=block), device=device)
        .params["y"][0]
        .data.cpu()
    )


@pytest.mark.parametrize(
    ("filler", "mean", "deviation", "bound"),
    [
        ("", 0, 0, 0),
        ("value: 2", 2, 0, 2),
        ('type: "uniform" min: 1 max: 4', 2.5, 3 / math.sqrt(12), 4),
        ('type: "gaussian" mean: 3 std: 2', 3, 2, None),
        ('type: "xavier"', 0, math.sqrt(1 / 1000), math.sqrt(3 / 1000)),
        ('type: "xavier" variance_norm: FAN_OUT', 0, math.sqrt(1 / 1500), math.sqrt(3 / 1500)),
        ('type: "MSRA" variance_norm: AVERAGE', 0, math.sqrt(2 / 1250), None),
    ],
)
def test_a_filler_has_caffe_s_distribution(filler, mean, deviation, bound, device):
    weights = filled(filler, device)
    assert weights.mean().item() == pytest.approx(mean, abs=0.02 * deviation)
    assert weights.std().item() == pytest.approx(deviation, rel=0.02)
    if bound is not None:
        assert weights.max().item() == pytest.approx(bound, rel=1e-3)


def test_a_sparse_gaussian_keeps_sparse_in_shape_0(device):
    assert filled('type: "gaussian" sparse: 15', device).ne(0).float().mean().item() == pytest.approx(15 / 60, abs=0.01)


def test_each_row_of_a_positive_unitball_sums_to_one(device):
    weights = filled('type: "positive_unitball"', device)
    assert weights.min() >= 0
    torch.testing.assert_close(weights.sum((1, 2, 3)), torch.ones(60))


@pytest.mark.parametrize("ramp", [[0.5, 0.5], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_a_bilinear_kernel_is_centred(ramp, device):
    expected = [[row * column for column in ramp] for row in ramp]
    assert filled('type: "bilinear"', device, kernel=len(ramp))[7, 3].tolist() == expected


@pytest.mark.parametrize(
    ("filler", "message"),
    [('type: "xaver"', 'did you mean "xavier"'), ('type: "uniform" min: 2', "min .* above its max")],
)
def test_a_bad_filler_is_refused_with_its_layer(filler, message):
    with pytest.raises(CaffeError, match=f'net.prototxt:2: layer "y": .*{message}'):
        filled(filler)
