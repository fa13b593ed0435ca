"""A large batch is run in slices where layers allow it, and gives what the whole would."""

import pytest
import torch

from caffe_core import Elementwise, Registry
from caffe_core.net import slices
from tests.building import assert_near, feed, layer, net_of, randomised

FILTERS = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(slices, "_FOR_EACH_THREAD", 3 * 4 * 8 * 8)


def batches_seen_by(layer_class):
    seen = []

    class Spy(layer_class):
        itemwise = layer_class.itemwise

        def forward(self, bottom):
            seen.append(len(bottom))
            return super().forward(bottom)

    (registry := Registry()).add(Spy)
    x = torch.randn(8, 4, 8, 8)
    net = net_of(feed("x", 1, 4, 8, 8), layer("ReLU", "a", "x"), layer("Spy", "y", "a"), registry=registry)
    assert net.forward(x=x)["y"].equal(2 * x.relu())
    return seen


class Double(Elementwise):
    itemwise = True

    def forward(self, bottom):
        return 2 * bottom


class Undeclared(Double):
    def forward(self, bottom):
        return bottom + bottom


def test_an_itemwise_layer_gets_slices_that_fit_the_cache():
    assert batches_seen_by(Double) == [3, 3, 2]


def test_a_new_forward_gets_the_whole_batch_whatever_its_base_declared():
    assert batches_seen_by(Undeclared) == [8]


@pytest.mark.parametrize(
    "middle",
    [
        layer("Eltwise", "b", "x a"),
        layer("Softmax", "b", "a", settings="softmax_param { axis: 0 }"),
        layer("Concat", "b", "x a", settings="concat_param { axis: 0 }"),
        layer("Concat", "b", "x a", settings="concat_param { axis: -4 }"),
        layer("Slice", "cut", "a", "b rest", settings="slice_param { axis: 0 slice_point: 5 }"),
        layer("BatchNorm", "b", "a", settings="batch_norm_param { use_global_stats: false }"),
        layer("Scale", "b", "a", settings="scale_param { axis: 0 }"),
        layer("Permute", "b", "a", settings="permute_param { order: [2, 1, 0] }"),
        layer("Crop", "b", "a small"),
        layer("Pooling", "b", "a", settings="pooling_param { global_pooling: true }"),
    ],
)
def test_outputs_and_inner_blobs_are_those_of_the_plain_plan(middle):
    lines = (
        feed("x", 8, 4, 8, 8),
        feed("small", 2, 4, 5, 5),
        layer("Convolution", "a", "x", settings=FILTERS),
        middle,
        layer("Convolution", "y", "b", settings=FILTERS),
    )
    tuned, plain = (randomised(net_of(*lines, tuned=each)) for each in (True, False))
    for _ in range(2):  # the second time the blob that was read is kept
        inputs = {"x": torch.randn(8, 4, 8, 8), "small": torch.zeros(2, 4, 5, 5)}
        assert_near(tuned.forward(**inputs)["y"], plain.forward(**inputs)["y"], 1e-5)
        assert_near(tuned.blobs["a"].data, plain.blobs["a"].data, 1e-5)


def test_an_input_of_another_rank_than_declared_is_not_sliced_along_its_channels():
    lines = (feed("x", 1, 8, 2, 2), layer("Bias", "y", "x", settings="bias_param { axis: -3 }"))
    net, x = randomised(net_of(*lines)), torch.randn(8, 30, 30)
    assert_near(net.forward(x=x)["y"], x + net.params["y"][0].data.view(8, 1, 1))
