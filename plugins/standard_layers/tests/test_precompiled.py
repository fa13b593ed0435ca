"""A precompiled kernel takes over from the usual one, but only if it gives the same bits."""

from unittest.mock import Mock

import pytest
import torch

from caffe_core import Target
from caffe_standard_layers.tuning import onednn, precompiled
from caffe_standard_layers.tuning.precompiled import Precompiler
from tests.building import assert_near, feed, layer, net_of, randomised

pytestmark = pytest.mark.skipif(not onednn.serves(Target()), reason="torch has no oneDNN")

POOLING = (("max_pool2d", (2, 2), (2, 2), (0, 0), (1, 1), False),)


def pool(images):
    return torch.max_pool2d(images, 2)


def images():
    return torch.randn(1, 5, 6, 8).to(memory_format=torch.channels_last)


def usual_calls_once_settled(function, chain, precompiler=None):
    kernel = (precompiler or Precompiler()).once_repeated(usual := Mock(side_effect=function), chain)
    for call in range(5):
        if call == 2:
            usual.reset_mock()
        assert kernel(x := images()).equal(function(x))
    return usual.call_count


def test_it_takes_over_at_the_third_call():
    assert usual_calls_once_settled(pool, POOLING) == 0


def test_a_step_with_ever_new_sizes_stops_compiling():
    precompiler = Precompiler()
    for _ in range(63):
        precompiler.once_repeated(pool, POOLING)
    assert [usual_calls_once_settled(pool, POOLING, precompiler) for _ in range(2)] == [0, 3]


def test_it_is_not_used_if_a_bit_differs():
    assert usual_calls_once_settled(lambda x: pool(x) * (1 + 2**-22), POOLING) == 3


def test_it_is_not_used_if_onednn_lacks_an_operator():
    assert usual_calls_once_settled(lambda x: pool(x).sin(), (*POOLING, ("sin",))) == 3


def test_it_is_not_used_without_torchscript(monkeypatch):
    monkeypatch.setattr(precompiled, "_jit", object())
    monkeypatch.setattr(precompiled, "_scripts", {})
    assert usual_calls_once_settled(pool, POOLING) == 3


def test_layers_of_one_shape_keep_their_own_weights_through_edits_and_changes_of_threads():
    filters = "convolution_param { num_output: 32 kernel_size: 3 pad: 1 }"
    lines = (feed("x", 1, 32, 9, 9), *(layer("Convolution", *ends, settings=filters) for ends in ("ax", "ba", "yb")))
    tuned, plain, x = net_of(*lines), net_of(*lines, tuned=False), torch.randn(1, 32, 9, 9)
    try:
        for seed in range(3):
            expected = randomised(plain, seed).forward(x=x)["y"]
            randomised(tuned, seed)
            for threads in (1, 1, 1, 4, 4, 4, 1):
                torch.set_num_threads(threads)
                assert_near(tuned.forward(x=x)["y"], expected, 1e-5)
    finally:
        torch.set_num_threads(1)
