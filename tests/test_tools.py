"""Looking into a net, and moving weights about."""

import threading

import pytest
import torch

import caffe_core
from caffe_core import CancelledError, NotFiniteError, WeightsError, parse_prototxt
from tests.building import FASHION, assert_near, fashion, feed, layer, net_of, randomised


def dense(name, bottom, outputs, settings=""):
    block = f"num_output: {outputs} weight_filler {{ value: 2 }} bias_filler {{ value: 1 }}"
    return layer("InnerProduct", name, bottom, settings=f"{settings} inner_product_param {{ {block} }}")


def convolution(name, height, width, outputs=1):
    block = f"num_output: {outputs} kernel_h: {height} kernel_w: {width} bias_term: false weight_filler {{ value: -1 }}"
    return net_of(feed("x", 1, 1, 4, 4), layer("Convolution", name, "x", settings=f"convolution_param {{ {block} }}"))


ROOT_OF_SUM = (
    "force_backward: true",
    feed("x", 1, 2),
    dense("fc", "x", 1),
    layer("Power", "y", "fc", settings="power_param { power: 0.5 }"),
)


def test_layers_are_found_by_name_position_type_and_blob():
    layers = net_of((FASHION / "deploy.prototxt").read_text(), layer("EuclideanLoss", "loss", "prob scores")).layers
    assert layers["conv1"] is layers[1] is layers.producer("conv1")
    assert [node.name for node in layers.of_type("inner_product")] == ["features", "latent", "logits"]
    assert [node.name for node in layers.consumers("pool1")] == ["fine", "wide"]
    assert ([node.name for node in layers.sources], layers.losses[0].bottoms[0].name) == (["data"], "prob")


def test_statistics_of_weights_tops_and_diffs(device):
    net = net_of(*ROOT_OF_SUM, device=device)
    with caffe_core.statistics(net) as gathered:
        net.forward(x=[[-1, 2.5]])
        net.backward(y=[[1]])
    assert [(each.blob, each.kind, each.mean_magnitude) for each in gathered] == [
        ("x", "data", 1.75),
        ("fc[0]", "weight", 2),
        ("fc[1]", "weight", 1),
        ("fc", "data", 4),
        ("y", "data", 2),
        ("y", "diff", 1),
        ("fc", "diff", 0.25),
        ("x", "diff", 0.5),
    ]
    assert (gathered[0].min, gathered[0].max, gathered[0].mean) == (-1, 2.5, 0.75)


def test_the_first_nan_or_infinity_is_located_going_forward_and_back(device):
    net = net_of(*ROOT_OF_SUM, device=device)
    with caffe_core.finite(net):
        with pytest.raises(NotFiniteError, match=r'net.prototxt:4: layer "y": top "y" holds NaN'):
            net.forward(x=[[-1, -1]])
        net.forward(x=[[-0.5, 0]])
        with pytest.raises(NotFiniteError, match='layer "fc": the diff of top "fc" holds infinity'):
            net.backward(y=[[1]])


@pytest.mark.parametrize(
    ("by_channel", "kept"),
    [
        (True, [[[0, 0], [4, 4], [3, 3]], [[5, 1], [0, 0], [2, 2]]]),
        (False, [[[9, 0], [4.5, 0], [0, 0]], [[5, 0], [0, 3], [0, 0]]]),
    ],
)
def test_the_best_result_mask_works_on_each_item_and_on_the_gradient(by_channel, kept):
    net = net_of("force_backward: true", feed("x", 2, 3, 2), layer("Power", "a", "x"), layer("Power", "y", "a"))
    x = [[[9, -9], [4 if by_channel else 4.5, 4], [3, 3]], [[5, 1], [0, 3], [2, 2]]]
    with caffe_core.best_results(net, "a", 2, by_channel=by_channel):
        assert net.forward(x=x)["y"].tolist() == kept
    net.backward(y=torch.ones(2, 3, 2))
    assert torch.equal(net.blobs["x"].diff, torch.tensor(kept).ne(0).float())
    assert net.forward(x=x)["y"].tolist() == x


def test_a_cancelled_pass_stops_between_steps_and_the_net_goes_on(device):
    net, event, ran = fashion(device=device), threading.Event(), []

    def set_after_pool1(step, tops):
        ran.append(step.nodes[0].name)
        if ran[-1] == "pool1":
            event.set()

    with net.watch(set_after_pool1), caffe_core.cancellable(net, event), pytest.raises(CancelledError):
        net.forward()
    assert ran == ["conv1", "pool1"]
    assert net.forward()["prob"].sum().item() == pytest.approx(1)


def test_cancelling_holds_for_a_backward_pass_only_inside_the_block():
    net, event = net_of(*ROOT_OF_SUM, phase="train"), threading.Event()
    with caffe_core.cancellable(net, event):
        net.forward(x=[[-1, 2.5]])
        event.set()
        with pytest.raises(CancelledError):
            net.backward(y=[[1]])
    net.backward(y=[[1]])
    assert net.blobs["x"].diff.tolist() == [[0.5, 0.5]]


def test_another_phase_holds_for_a_block(device):
    net = net_of(feed("x", 2, 1), layer("BatchNorm", "normal", "x"), layer("Dropout", "dropped", "x"), device=device)
    x = torch.tensor([[1.0], [3.0]]).repeat(50, 1)
    net.forward(x=x)
    with net.in_phase("train"):
        assert net.forward(x=x)["dropped"].unique().tolist() == [0, 2, 6]
    outputs = net.forward(x=x + 10)
    assert outputs["dropped"].unique().tolist() == [11, 13]
    assert outputs["normal"].mean().item() == pytest.approx(10 / (100 / 99) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(("phase", "outputs"), [("run", ("always",)), ("test", ("always", "judged"))])
def test_mycaffe_s_phases_and_null_tops(phase, outputs):
    net = net_of(
        feed("x", 1, 2),
        layer("Slice", "cut", "x", "always null", "include { phase: ALL }"),
        layer("Slice", "cut", "x", "null judged", "exclude { phase: RUN }"),
        phase=phase,
    )
    assert net.outputs == outputs
    assert net.forward(x=[[1, 2]])["always"].item() == 1


def test_update_subtracts_the_diffs_except_in_a_frozen_layer():
    lines = (feed("x", 1, 1), dense("a", "x", 1), dense("y", "a", 1, "freeze_learning: true loss_weight: 1"))
    net = net_of(*lines, phase="train")
    net.forward(x=[[3]])
    net.backward()
    net.update()
    assert [blob.data.item() for blob in net.weights.values()] == [2 - 6, 1 - 2, 2, 1]


def test_weights_are_copied_through_a_name_map_with_height_and_width_swapped():
    source, target = convolution("old", 1, 2), convolution("new", 2, 1)
    source.params["old"][0].data = [[[[1, 2]]]]
    assert caffe_core.copy_weights(source, target, {"old": "new"}, transposed=True).loaded == ("new",)
    assert target.params["new"][0].data.tolist() == [[[[1], [2]]]]


def test_an_empty_name_map_copies_nothing():
    source, target = convolution("conv", 1, 2), convolution("conv", 1, 2)
    source.weight_collection.fill(9)
    with pytest.raises(WeightsError, match="no layer matches"):
        caffe_core.copy_weights(source, target, {})
    assert target.params["conv"][0].data.tolist() == [[[[-1, -1]]]]


def test_a_blob_of_another_size_is_fitted_only_on_request(tmp_path):
    source, target = convolution("conv", 2, 3), convolution("conv", 2, 2, outputs=2)
    source.params["conv"][0].data = [[[[1, 2, 3], [4, 5, 6]]]]
    source.save_weights(tmp_path / "weights")
    with pytest.raises(WeightsError, match="needs shape"):
        target.load_weights(tmp_path / "weights")
    target.load_weights(tmp_path / "weights", fit=True)
    assert target.params["conv"][0].data.flatten().tolist() == [1, 2, 4, 5, -1, -1, -1, -1]


@pytest.mark.parametrize("name", ["weights", "weights.h5"])
@pytest.mark.parametrize("diffs", [False, True])
def test_diffs_are_loaded_on_request(name, diffs, tmp_path):
    source, target = convolution("conv", 1, 2), convolution("conv", 1, 2)
    source.params["conv"][0].diff = [[[[3, 4]]]]
    source.save_weights(tmp_path / name, diffs=True)
    target.load_weights(tmp_path / name, diffs=diffs)
    assert target.params["conv"][0].diff.flatten().tolist() == ([3, 4] if diffs else [0, 0])


def test_refilling_chosen_layers_weights_or_biases():
    net = net_of(feed("x", 1, 1), dense("a", "x", 1), dense("b", "a", 1))
    net.weight_collection.fill(9)
    caffe_core.refill(net, ["a"], biases=False)
    caffe_core.refill(net, "b", weights=False)
    assert [blob.data.item() for blob in net.weights.values()] == [2, 9, 9, 1]
    caffe_core.refill(net)
    assert [blob.data.item() for blob in net.weights.values()] == [2, 1, 2, 1]


def test_recurrent_state_is_copied():
    lstm = layer("LSTM", "y", "x cont", settings="recurrent_param { num_output: 3 }")
    source, target = (randomised(net_of(feed("x", 2, 1, 2), feed("cont", 2, 1), lstm)) for _ in range(2))
    inputs = {"x": torch.randn(2, 1, 2), "cont": torch.ones(2, 1)}
    first = source.forward(**inputs)["y"]
    caffe_core.copy_state(source, target)
    second = source.forward(**inputs)["y"]
    assert not second.allclose(first)
    assert_near(target.forward(**inputs)["y"], second)


def test_costs_are_given_for_each_layer():
    graph = fashion().graph
    assert caffe_core.costs(graph, {"data": (2, 1, 10, 10)})[graph.nodes[1]] == caffe_core.Cost(
        top_shapes=((2, 16, 10, 10),), multiply_adds=3200 * 9, weight_bytes=4 * 144, activation_bytes=4 * 3200
    )


def test_an_old_net_is_written_back_in_the_current_format():
    old = """input: "x" input_dim: [1, 1, 1, 2]
        layers { name: "y" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 2 include { phase: TEST }
                 inner_product_param { num_output: 3 } }
        layers { name: "z" type: RELU bottom: "y" top: "z" include { phase: TRAIN } }"""
    text = caffe_core.as_prototxt(net_of(old).graph)
    assert " ".join(text.split()).endswith(
        'layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 3 } '
        "param { lr_mult: 2 } }"
    )
    assert caffe_core.Net(parse_prototxt(text)).forward()["y"].shape == (1, 3)
