"""What holds whatever the plan and the device."""

import copy
import gc
import multiprocessing
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import numpy as np
import pytest
import torch

from caffe_core import Elementwise, InputError, Registry, ShapeError
from tests.building import FASHION, assert_near, fashion, feed, layer, net_of, randomised

DOUBLING = (
    feed("x", 1, 1, 1, 1),
    layer(
        "Convolution",
        "conv",
        "x",
        settings="convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: 2 } }",
    ),
    layer("Scale", "scale", "conv", settings="scale_param { filler { value: 3 } }"),
)


def run(net, value=1.0):
    return net.forward(x=torch.full((1, 1, 1, 1), value))["scale"].item()


def test_results_survive_later_calls(device):
    net, images = fashion(device=device), torch.rand(5, 1, 1, 28, 28)
    results = [(net.forward(data=image)["prob"], net.blobs["features"].data) for image in images]
    plain = fashion(tuned=False)
    for image, (prob, features) in zip(images, results, strict=True):
        assert_near(prob, plain.forward(data=image)["prob"])
        assert_near(features, plain.blobs["features"].data)


def test_an_output_shares_no_memory_with_an_input_or_a_weight(device):
    parameter = layer("Parameter", "weight", settings="parameter_param { shape { dim: 2 } }")
    net, x = net_of(feed("x", 2), layer("Dropout", "y", "x"), parameter, device=device), torch.ones(2, device=device)
    for top in net.forward(x=x).values():
        top.fill_(7)
    assert x.tolist() == net.blobs["x"].data.tolist() == [1, 1]
    assert net.params["weight"][0].data.tolist() == [0, 0]


def test_a_fused_blob_has_the_value_of_its_pass_though_input_and_weights_have_changed(device):
    net, x = net_of(*DOUBLING, device=device), torch.full((1, 1, 1, 1), 5.0, device=device)
    net.forward(x=x)
    x.zero_()
    net.params["conv"][0].data.zero_()
    assert net.blobs["conv"].data.item() == 10


def test_a_blob_that_was_read_is_kept_from_then_on():
    net, steps = net_of(*DOUBLING), []
    for _ in range(2):
        with net.watch(lambda step, tops: steps.append([node.name for node in step.nodes])):
            run(net)
        assert net.blobs["conv"].data.item() == 2
    assert steps == [["conv", "scale"], ["conv"], ["scale"]]


def test_an_image_gives_the_same_result_in_any_batch(device):
    net, images = fashion(device=device), torch.rand(7, 1, 28, 28)
    alone = torch.cat([net.forward(data=image[None])["prob"] for image in images])
    assert_near(net.forward(data=images)["prob"], alone, 1e-5)


@pytest.mark.parametrize("view_first", [True, False])
def test_writes_through_a_numpy_view_always_count(view_first):
    net = net_of(*DOUBLING)
    if not view_first:
        run(net)
    view = net.params["conv"][0].data.numpy()
    for weight in (2, 4, 4, -1):
        view[...] = weight
        assert run(net) == 3 * weight
    view[...] = 10
    del view
    assert run(net) == 30


def test_a_fused_optimiser_s_step_counts(device):
    net = net_of(*DOUBLING, device=device)
    assert [run(net) for _ in range(3)] == [6, 6, 6]
    weight = net.params["scale"][0].data
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=1, fused=True).step()
    assert [run(net) for _ in range(3)] == [4, 4, 4]


def test_a_multi_tensor_write_counts_and_does_not_reach_the_pass_before(device):
    net = net_of(*DOUBLING, device=device)
    held = [net.params["scale"][0].data.data]
    assert [run(net) for _ in range(3)] == [6, 6, 6]
    torch._foreach_mul_([net.params["conv"][0].data], 5)
    assert net.blobs["conv"].data.item() == 2
    assert [run(net) for _ in range(3)] == [30, 30, 30]
    torch._foreach_mul_(held, 2)
    assert run(net) == 60


@pytest.mark.parametrize("tuned", [True, False])
def test_statistics_that_one_net_stores_count_in_another_that_shares_them(tuned, device):
    lines = (feed("x", 2, 1), layer("BatchNorm", "y", "x", settings="batch_norm_param { moving_average_fraction: 0 }"))
    trainer, tester = net_of(*lines, phase="train", tuned=tuned, device=device), net_of(*lines, device=device)
    tester.share_weights(trainer)
    for mean in range(5):
        trainer.forward(x=[[mean - 1], [mean + 1]])
        assert tester.forward(x=[[0]])["y"].item() == pytest.approx(-mean / 2**0.5, rel=1e-4)


def test_nets_that_share_weights_each_see_every_edit(device):
    first, second = net_of(*DOUBLING, device=device), net_of(*DOUBLING, device=device)
    second.share_weights(first)
    for weight in (1, 5):
        first.params["conv"][0].data.fill_(weight)
        assert (run(second), run(first)) == (3 * weight, 3 * weight)


def test_a_replay_draws_the_same_numbers_and_leaves_the_generator_alone(device):
    net = net_of(
        "force_backward: true",
        feed("x", 1000),
        layer("Dropout", "dropped", "x", settings="phase: TRAIN"),
        layer("Power", "y", "dropped", settings="power_param { scale: 3 }"),
        device=device,
    )
    y = net.forward(x=torch.ones(1000))["y"]
    torch.manual_seed(1)
    net.backward(y=torch.ones(1000))
    assert torch.equal(net.blobs["dropped"].data * 3, y)
    assert torch.equal(net.blobs["x"].diff, y)
    drawn = torch.rand(3, device=device)
    torch.manual_seed(1)
    assert torch.equal(drawn, torch.rand(3, device=device))


def test_a_replay_moves_no_state(device):
    class Counter(Elementwise):
        stateful, calls = True, 0

        def forward(self, bottom):
            self.calls += 1
            return bottom * self.calls

    registry = Registry()
    registry.add(Counter)
    net = net_of(
        feed("x", 2, 1),
        layer("Counter", "counted", "x"),
        layer(
            "BatchNorm",
            "y",
            "counted",
            settings="batch_norm_param { use_global_stats: false moving_average_fraction: 1 }",
        ),
        registry=registry,
        device=device,
    )
    for _ in range(3):
        net.forward(x=[[1], [3]])
    assert net.blobs["counted"].data.tolist() == [[3], [9]]
    assert net.graph.nodes[1].layer.calls == net.params["y"][2].data.item() == 3


def test_eight_threads_with_different_sizes_each_get_their_own_answer(device):
    net, plain = fashion(device=device), fashion(tuned=False)
    batches = [torch.rand(1 + index % 2, 1, 20 + index // 2, 28) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda batch: [net.forward(data=batch)["prob"] for _ in range(10)], batches))
    for batch, answers in zip(batches, results, strict=True):
        for answer in answers:
            assert answer.device == net.device
            assert_near(answer, plain.forward(data=batch)["prob"])


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError])
def test_a_failed_pass_leaves_the_net_as_it_was(failure, device):
    def fail(step, tops):
        raise failure

    net = net_of(*DOUBLING, device=device)
    run(net, 2)
    with pytest.raises(failure), net.watch(fail):
        run(net, 3)
    assert net.blobs["scale"].data.item() == 12
    assert run(net, 4) == 24


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_has_weights_of_its_own(duplicate, device):
    net = net_of(*DOUBLING, device=device)
    run(net)
    twin = duplicate(net)
    assert run(twin) == 6
    twin.params["conv"][0].data.fill_(1)
    assert (run(net), run(twin), twin.blobs["conv"].data.item()) == (6, 3, 1)


def test_a_net_works_in_a_spawned_process():
    net, images = fashion(), np.random.default_rng(0).random((1, 1, 28, 28))
    expected = net.forward(data=images)["prob"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_near(pool.apply(methodcaller("forward", data=images), [net])["prob"], expected)
    assert_near(net.forward(data=images)["prob"], expected)


def test_dropping_a_net_frees_its_weights_at_once():
    gc.disable()
    try:
        net = fashion()
        net.forward()
        weight = weakref.ref(net.params["conv1"][0].data)
        del net
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize("phase", ["test", "train"])
def test_the_caller_s_autograd_mode_changes_nothing(mode, phase, device):
    with mode():
        net = net_of("force_backward: true", *DOUBLING, phase=phase, device=device)
        assert [run(net, 5) for _ in range(3)] == [30] * 3
        net.backward(scale=torch.ones(1, 1, 1, 1))
    assert (net.blobs["x"].diff.item(), net.params["conv"][0].diff.item()) == (6, 15)
    net.params["conv"][0].data.fill_(1)
    assert run(net, 5) == 15


def test_layers_after_a_filter_see_each_batch_size_zero_included(device):
    net = net_of(
        feed("x", 3, 2, 4, 4),
        feed("keep", 3),
        layer("Filter", "kept", "x keep"),
        layer("Convolution", "conv", "kept", settings="convolution_param { num_output: 3 kernel_size: 3 }"),
        layer("Pooling", "pool", "conv", settings="pooling_param { kernel_size: 2 }"),
        layer("Reshape", "flat", "pool", settings="reshape_param { shape { dim: 0 dim: -1 } }"),
        layer("InnerProduct", "y", "flat", settings="inner_product_param { num_output: 5 }"),
        device=device,
    )
    x = torch.randn(3, 2, 4, 4)
    every = randomised(net).forward(x=x, keep=[1, 1, 1])["y"]
    for keep, rows in (([1, 0, 1], [0, 2]), ([0, 0, 0], []), ([0, 1, 0], [1])):
        assert_near(net.forward(x=x, keep=keep)["y"], every[rows])


def test_shapes_are_checked_after_a_filter_too(device):
    lines = (feed("x", 2, 2), feed("keep", 2), layer("Filter", "kept", "x keep"), layer("Eltwise", "y", "kept x"))
    with pytest.raises(ShapeError, match=r'net.prototxt:4: layer "y": .*\(1, 2\).*\(2, 2\)'):
        net_of(*lines, device=device).forward(x=torch.ones(2, 2), keep=[1, 0])


def test_a_bad_label_is_named_and_the_next_call_works(device):
    net = net_of(feed("x", 1, 2), feed("label", 1), layer("SoftmaxWithLoss", "loss", "x label"), device=device)
    for label in (2, -1, float("nan"), 5):
        with pytest.raises(InputError, match=f'layer "loss": label {label} is out of range'):
            net.forward(x=[[0, 0]], label=[label])
        assert net.forward(x=[[0, 0]], label=[1])["loss"].item() == pytest.approx(np.log(2))


def test_inference_imports_no_compiler_and_only_the_layers_that_it_uses():
    code = f"""
import sys, caffe_core
assert "torch" not in sys.modules
net = caffe_core.Net({str(FASHION / "deploy.prototxt")!r}, {str(FASHION / "fashion.caffemodel")!r})
net.forward()
net.blobs["logits"].data
print(*sys.modules)"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "caffe_standard_layers.spp" in modules
    assert not {"torch._dynamo", "triton", "h5py", "caffe_standard_layers.lrn"} & set(modules)
