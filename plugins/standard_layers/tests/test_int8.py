import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from PIL import Image

from caffe_core import CaffeError, Net, Target
from caffe_standard_layers.tuning import onednn
from tests.building import FASHION, ROOT, assert_near, definition, fashion, feed, layer, net_of, randomised
from tests.test_random_nets import prototxts

pytestmark = pytest.mark.skipif(not onednn.serves_bytes(Target()), reason="torch has no oneDNN")


def example_images():
    return np.stack([np.asarray(Image.open(path))[None] / 256 for path in sorted(FASHION.glob("images/*"))])


def quantised(exact, lines, samples, folder):
    exact.save_weights(folder / "weights")
    net = Net(definition(*lines), folder / "weights" if exact.weights else None, precision="int8")
    net.calibrate(samples)
    return net


def test_fashion_net_keeps_its_answers_and_reports_its_error():
    images = example_images()
    net, expected = fashion(precision="int8"), fashion().forward(data=images)
    errors = net.calibrate([images[:3], {"data": images[3:]}])
    found = net.forward(data=images)["prob"]
    assert found.argmax(1).tolist() == [9, 2, 1, 4, 5, 7, 3, 8]
    assert errors["prob"] == pytest.approx(
        float((found - expected["prob"]).abs().max() / expected["prob"].max()), rel=1e-2
    )
    assert 0 < errors["prob"] < 0.01


def test_values_stay_bytes_between_convolutions_and_a_blob_that_is_read_is_floats():
    images, types = example_images(), {}
    net, exact = fashion(precision="int8"), fashion()
    net.calibrate(images)
    with net.watch(lambda step, tops: types.update({step.nodes[0].name: tops[0].dtype})):
        net.forward(data=images)
    as_bytes = [name for name, kind in types.items() if kind is torch.uint8]
    assert as_bytes == ["conv1", "pool1", "fine", "wide", "mixed", "pool2"]
    exact.forward(data=images)
    for _ in range(2):
        assert_near(net.blobs["mixed"].data, exact.blobs["mixed"].data, 0.02)
        net.forward(data=images)


def test_any_net_is_near_its_fp32_self(tmp_path):
    @settings(max_examples=60)
    @given(prototxts())
    def check(lines):
        torch.manual_seed(0)
        exact, x = randomised(net_of(*lines)), torch.randn(3, 4, 6, 6)
        found = quantised(exact, lines, x, tmp_path).forward(x=x)
        for name, expected in exact.forward(x=x).items():
            assert (found[name] - expected).norm() <= 0.1 * expected.norm() + 0.01 * expected.numel() ** 0.5

    check()


@pytest.mark.parametrize("batch", [0, 1, 5])
def test_a_large_inner_product_after_a_residual_block(batch, tmp_path):
    block = "convolution_param { num_output: 16 kernel_size: 3 pad: 1 }"
    lines = (
        feed("x", 1, 3, 8, 8),
        layer("Convolution", "a", "x", settings=block),
        layer("Convolution", "b", "a", settings=block),
        layer("Eltwise", "sum", "a b"),
        layer("ReLU", "relu", "sum", "sum"),
        layer("Convolution", "c", "a", settings=block),
        layer("Concat", "both", "sum c"),
        layer("InnerProduct", "y", "both", settings="inner_product_param { num_output: 512 }"),
    )
    exact, x = randomised(net_of(*lines)), torch.randn(5, 3, 8, 8)
    net = quantised(exact, lines, x, tmp_path)
    assert_near(net.forward(x=x[:batch])["y"], exact.forward(x=x[:batch])["y"], 0.04)


@pytest.mark.parametrize(
    ("samples", "message"),
    [([], "no samples"), (np.full((1, 1, 28, 28), np.nan), '"data" holds NaN')],
)
def test_useless_samples_are_refused(samples, message):
    with pytest.raises(CaffeError, match=message):
        fashion(precision="int8").calibrate(samples)


def test_int8_does_not_run_uncalibrated():
    with pytest.raises(CaffeError, match="calibrate"):
        fashion(precision="int8").forward()


def test_every_precision_holds_on_a_processor_with_only_avx2():
    code = """
import torch
from tests.building import assert_near, fashion
x = torch.rand(16, 1, 40, 40)
expected = fashion(tuned=False).forward(data=x)["prob"]
for precision, tolerance in (("fp32", 1e-4), ("bf16", 0.1), ("int8", 0.1)):
    net = fashion(precision=precision)
    net.calibrate(x)
    assert_near(net.forward(data=x)["prob"], expected, tolerance)"""
    limits = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ | limits, check=True)


@pytest.mark.parametrize(("bottoms", "kind"), [("a", torch.uint8), ("sum", torch.float32)])
def test_relu6_is_done_on_bytes_unless_it_follows_an_addition(bottoms, kind, tmp_path):
    filters, types = "convolution_param { num_output: 16 kernel_size: 3 pad: 1 }", []
    lines = (
        feed("x", 1, 16, 6, 6),
        layer("Convolution", "a", "x", settings=filters),
        *[layer("Eltwise", "sum", "x a")] * (bottoms == "sum"),
        layer("ReLU6", "clipped", bottoms),
        layer("Concat", "both", "clipped clipped"),
        layer("Convolution", "y", "both", settings=filters),
    )
    exact, x = randomised(net_of(*lines)), 5 * torch.randn(2, 16, 6, 6)
    with (net := quantised(exact, lines, x, tmp_path)).watch(lambda step, tops: types.append(tops[0].dtype)):
        assert_near(net.forward(x=x)["y"], exact.forward(x=x)["y"], 0.05)
    assert types == [kind, kind, torch.float32]
