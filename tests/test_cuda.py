"""What is particular to a GPU. Other tests run there too, through the `device` fixture."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from caffe_core import DeviceError, Elementwise, Net, Registry
from caffe_core.net.cuda import REMEMBERED_SIZES
from tests.building import FASHION, assert_near, fashion, feed, layer, net_of, randomised
from tests.corpus import cases, recorded_arrays, under

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RECORDED = [*cases("layers"), *cases("nets"), *cases("forks")] if torch.cuda.is_available() else []
WIDE = (
    feed("x", 8, 256, 16, 16),
    layer("Convolution", "conv", "x", settings="convolution_param { num_output: 256 kernel_size: 3 }"),
    layer("InnerProduct", "y", "conv", settings="inner_product_param { num_output: 64 }"),
)


def fp32_switches():
    backends = torch.backends
    switches = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    return [*(each.fp32_precision for each in switches), backends.cudnn.allow_tf32, backends.cudnn.benchmark]


def test_asking_for_a_gpu_that_is_not_there_is_a_clear_error():
    with pytest.raises(DeviceError, match=r"cuda:99.*(GPU|without CUDA)"):
        fashion(device="cuda:99")


def test_a_precision_that_the_device_lacks_is_refused():
    with pytest.raises(DeviceError, match='precision on cpu must be one of fp32, bf16, int8, not "tf32"'):
        fashion(precision="tf32")


@pytest.mark.parametrize("tuned", [True, False])
def test_fp32_stays_true_whatever_torch_is_set_to_and_the_settings_are_restored(tuned, device):
    x = torch.randn(8, 256, 16, 16)
    net = randomised(net_of(*WIDE, device=device, tuned=tuned))
    (filters, shifts), (matrix, bias) = (
        [blob.data.cpu().double() for blob in net.params[name]] for name in ("conv", "y")
    )
    exact = torch.conv2d(x.double(), filters, shifts).flatten(1) @ matrix.T + bias
    torch.set_float32_matmul_precision("medium")
    try:
        before = fp32_switches()
        for _ in range(3):
            assert_near(net.forward(x=x)["y"].double(), exact, 2e-5)
        assert fp32_switches() == before
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 3e-3), ("fp16", 5e-3), ("bf16", 4e-2)])
def test_a_lower_precision_is_near_fp32_and_gives_fp32_results(precision, tolerance, device):
    if device == "cpu" and precision != "bf16":
        pytest.skip("needs a GPU")
    x, net, exact = torch.rand(16, 1, 28, 28), fashion(device=device, precision=precision), fashion()
    exact.forward(data=x)
    for _ in range(4):
        assert net.forward(data=x)["prob"].dtype == torch.float32
        assert_near(net.blobs["scores"].data, exact.blobs["scores"].data, tolerance)
    assert not torch.equal(net.blobs["scores"].data.cpu(), exact.blobs["scores"].data)


def test_indices_keep_their_precision_among_16_bit_layers(device):
    net = net_of(
        feed("x", 1, 1, 1, 1001),
        layer(
            "Convolution",
            "conv",
            "x",
            settings="convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: 1 } }",
        ),
        layer("ArgMax", "best", "conv"),
        layer("Flatten", "y", "best"),
        device=device,
        precision="bf16",
    )
    assert net.forward(x=torch.eye(1001)[999].view(1, 1, 1, -1))["y"].item() == 999


@on_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_a_size_that_comes_again_is_one_launch_and_no_pass_waits_for_the_device():
    net, x = fashion(device="cuda"), torch.rand(4, 1, 28, 28)
    for _ in range(2):
        net.forward(data=x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with net.watch(lambda step, tops: None):
            net.forward(data=x)
        with torch.profiler.profile(acc_events=True) as profile:
            net.forward(data=x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") == 1
    assert not [call for call in calls if "conv" in call and call.startswith("aten")]


@on_gpu
def test_memory_does_not_grow_with_the_number_of_sizes():
    net = fashion(device="cuda")

    def allocated_after(heights):
        for height in heights:
            for _ in range(3):
                net.forward(data=torch.rand(64, 1, height, 28))
        return torch.cuda.memory_allocated()

    early = allocated_after(range(99, 99 - REMEMBERED_SIZES, -1))
    assert allocated_after(range(90, 90 - 4 * REMEMBERED_SIZES, -1)) <= early


@on_gpu
def test_a_layer_that_waits_for_the_device_runs_without_a_graph():
    class Peek(Elementwise):
        def forward(self, bottom):
            return bottom / bottom.max().item()

    registry = Registry()
    registry.add(Peek)
    net = net_of(feed("x", 2), layer("Peek", "y", "x"), device="cuda", registry=registry)
    assert [net.forward(x=[1, peak])["y"].tolist() for peak in (2, 4, 8)] == [[0.5, 1], [0.25, 1], [0.125, 1]]
    assert torch.rand(2, device="cuda").shape == (2,)


@on_gpu
def test_threads_on_streams_of_their_own_and_at_two_precisions_get_their_own_answers():
    nets = [randomised(net_of(*WIDE, device="cuda", precision=precision)) for precision in ("fp32", "tf32")]
    inputs, plain = torch.randn(6, 8, 256, 16, 16), randomised(net_of(*WIDE, device="cuda", tuned=False))

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.stack([nets[index % 2].forward(x=inputs[index])["y"] for _ in range(20)]).cpu()

    with ThreadPoolExecutor(6) as pool:
        for index, answers in enumerate(list(pool.map(work, range(6)))):
            assert_near(answers, plain.forward(x=inputs[index])["y"].expand_as(answers), 3e-3 if index % 2 else 2e-5)


@on_gpu
def test_training_replayed_as_graphs_follows_the_plain_plan_and_a_test_net_sees_it():
    lines = (
        (FASHION / "deploy.prototxt").read_text(),
        feed("label", 1),
        layer("SoftmaxWithLoss", "loss", "scores label"),
    )
    nets = [randomised(net_of(*lines, phase="train", device="cuda", tuned=tuned)) for tuned in (True, False)]
    testers = [fashion(device="cuda", tuned=tuned) for tuned in (True, False)]
    for tester, net in zip(testers, nets, strict=True):
        tester.share_weights(net)
    for step in range(12):
        images, labels = torch.rand(8, 1, 28, 28), torch.randint(10, (8,))
        with torch.profiler.profile(acc_events=True) as profile:
            for net in nets:
                net.clear_diffs()
                net.forward(data=images, label=labels)
                net.backward()
        for name in ("conv1", "features"):
            assert_near(nets[0].blobs[name].data, nets[1].blobs[name].data)
        assert_near(nets[0].blobs["latent"].diff, nets[1].blobs["latent"].diff, 1e-3)
        assert_near(nets[0].params["latent"][0].diff, nets[1].params["latent"][0].diff, 1e-3)
        for net in nets if step < 8 else ():  # later, only BatchNorm's statistics change
            for blob, plain in zip(net.weights.values(), nets[1].weights.values(), strict=True):
                blob.data.sub_(0.01 * plain.diff)
        if step > 6:
            assert_near(*(tester.forward(data=images)["prob"] for tester in testers))
        if step == 6:
            assert [event.name for event in profile.events()].count("cudaGraphLaunch") == 2


@on_gpu
def test_dropout_draws_anew_at_each_replay_and_its_gradient_follows():
    net = net_of("force_backward: true", feed("x", 999), layer("Dropout", "y", "x"), phase="train", device="cuda")
    masks = set()
    for _ in range(5):
        y = net.forward(x=torch.ones(999))["y"]
        net.backward(y=torch.ones(999))
        assert torch.equal(net.blobs["x"].diff, y)
        masks.add(tuple(y.tolist()))
    assert len(masks) == 5


@on_gpu
@pytest.mark.parametrize("case", RECORDED)
def test_no_layer_waits_for_the_device_so_every_recorded_net_replays_as_a_graph(case, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    weights, replays, replay = (
        Path(case.facts.get("weights_file", "weights.caffemodel")),
        [],
        torch.cuda.CUDAGraph.replay,
    )
    state = {key: case.facts[key] for key in ("phase", "level", "stages") if key in case.facts}
    net = Net("net.prototxt", weights if weights.exists() else None, device="cuda", **state)
    layers = [node.layer for node in net.layers]
    if any(each.data_dependent or each.random or each.stateful for each in layers):
        pytest.skip("its results depend on more than its inputs")
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    inputs = under(recorded_arrays(), "0/in/" if "steps" in case.facts else "in/")
    called, _ = (net.forward(**inputs) for _ in range(2))
    replays.clear()
    replayed = net.forward(**inputs)
    assert len(replays) == 1
    for name, top in called.items():
        assert_near(replayed[name].nan_to_num(), top.nan_to_num(), 1e-6)
