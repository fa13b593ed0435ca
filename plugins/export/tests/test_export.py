from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.numpy import load_file

from caffe_cli.main import main
from caffe_core import Elementwise, Registry
from caffe_export import ExportError, to_onnx, to_safetensors
from tests.building import FASHION, assert_near, fashion, feed, layer, net_of, randomised
from tests.mishaps import assert_mishaps_spare_the_earlier_file

IMAGES = feed("data", 1, 2, 9, 8)
FILTERS = "convolution_param { num_output: %d kernel_size: 3 }"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(**inputs):
    session = onnxruntime.InferenceSession("model.onnx")
    arrays = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    return {top.name: torch.from_numpy(array) for top, array in zip(session.get_outputs(), arrays, strict=True)}


def assert_agree(net, **inputs):
    for found, expected in zip(run(**inputs).values(), net.forward(**inputs).values(), strict=True):
        assert_near(found, expected)


def command(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["export", *map(str, arguments)])
    return ending.value.code


def with_layer(kind):
    registry = Registry()
    registry.add(kind)
    return net_of(
        feed("data", 2, 3), layer("AbsVal", "a", "data"), layer(kind.type_name, "own", "a"), registry=registry
    )


def test_a_model_keeps_its_names_and_takes_other_sizes():
    net = randomised(
        net_of(
            IMAGES,
            layer("Convolution", "conv", "data", settings=FILTERS % 5),
            layer("BatchNorm", "norm", "conv", "conv"),
            layer("Scale", "scale", "conv", "conv"),
            layer("LRN", "relu", "conv"),
            layer("Pooling", "pool", "relu", "pool mask", "pooling_param { kernel_size: 2 stride: 2 }"),
            layer("Upsample", "conv2d", "pool mask"),
            layer("Pooling", "peak", "relu", settings="pooling_param { global_pooling: true }"),
        )
    )
    export, model = to_onnx(net, "model.onnx"), onnx.load("model.onnx")
    onnx.checker.check_model(model)
    assert export.inputs == {"data": ("batch", 2, "height", "width")}
    assert export.outputs == {"conv2d": ("batch", 5, "?", "?"), "peak": ("batch", 5, 1, 1)}
    assert (len(export.checked), export.notes) == (3, [])
    assert [(node.op_type, *node.output) for node in model.graph.node if node.op_type in ("Conv", "LRN")] == [
        ("Conv", "conv"),
        ("LRN", "relu"),
    ]
    assert b".py" not in Path("model.onnx").read_bytes()
    assert_agree(net, data=torch.randn(4, 2, 14, 21))


def test_a_blob_that_is_both_input_and_output_gets_a_second_name():
    to_onnx(net_of(feed("x", 2), layer("ReLU", "relu", "x", "x")), "model.onnx")
    assert run(x=torch.tensor([-1.0, 2.0, 3.0]))["x/relu"].tolist() == [0, 2, 3]


def test_blobs_that_are_one_tensor_keep_a_name_each():
    to_onnx(net_of(feed("x", 2), layer("Split", "split", "x", "p q")), "model.onnx", fixed=True)
    assert {name: top.tolist() for name, top in run(x=torch.ones(2)).items()} == {"p": [1, 1], "q": [1, 1]}


def test_a_tiny_epsilon_is_not_optimised_away():
    to_onnx(net_of(feed("x", 1, 2), layer("Normalize", "unit", "x")), "model.onnx", fixed=True)
    assert run(x=torch.zeros(1, 2))["unit"].tolist() == [[0, 0]]


@pytest.mark.parametrize(
    "settings",
    ["code_type: CENTER_SIZE keep_top_k: 5 nms_param { top_k: 8 }", "share_location: false code_type: CORNER_SIZE"],
)
def test_detections_are_the_layers_own_even_when_there_are_none(settings):
    shared = "share_location" not in settings
    net = net_of(
        feed("offsets", 1, 12 * (4 if shared else 12)),
        feed("scores", 1, 36),
        layer("Parameter", "priors", settings="parameter_param { shape { dim: [1, 2, 48] } }"),
        layer(
            "DetectionOutput",
            "found",
            "offsets scores priors",
            settings=f"detection_output_param {{ num_classes: 3 confidence_threshold: 0.4 {settings} }}",
        ),
    )
    corners = torch.rand(12, 2) / 2
    boxes = torch.cat([corners, corners + 0.4], 1)
    net.params["priors"][0].data = torch.stack([boxes, torch.full_like(boxes, 0.1)]).view(1, 2, 48)
    assert to_onnx(net, "model.onnx").inputs["scores"] == ("batch", 36)
    offsets = torch.randn(4, net.blobs["offsets"].shape[1])
    for scores in (torch.rand(4, 36), torch.zeros(4, 36)):
        assert_agree(net, offsets=offsets, scores=scores)


def test_a_recurrent_net_starts_afresh_and_keeps_its_own_state():
    lstm = layer("LSTM", "h", "x cont", settings="recurrent_param { num_output: 2 }")
    net = randomised(net_of(feed("x", 2, 1, 3), feed("cont", 2, 1), lstm))
    inputs = {"x": torch.randn(2, 1, 3), "cont": torch.ones(2, 1)}
    first, state = net.forward(**inputs)["h"], net.layers["h"].layer.get_state()["c"].clone()
    export = to_onnx(net, "model.onnx")
    assert export.inputs["x"][0] == 2  # the steps are unrolled
    assert "zero state" in export.notes[0]
    assert_near(run(**inputs)["h"], first)
    assert net.layers["h"].layer.get_state()["c"].equal(state)


def test_a_size_that_a_layer_freezes_is_found_out_and_left_fixed():
    class Share(Elementwise):
        def forward(self, bottom):
            return bottom / len(bottom)

    export = to_onnx(with_layer(Share), "model.onnx")
    assert export.inputs == {"data": (2, 3)}
    assert "since with batch free" in export.notes[0]
    assert run(data=torch.full((2, 3), -4.0))["own"].unique().tolist() == [2]


class ThroughNumpy(Elementwise):
    def forward(self, bottom):
        return torch.from_numpy(np.sqrt(bottom.numpy()))


def test_a_layer_that_cannot_be_traced_is_refused_by_name_unless_it_brings_a_form():
    class Root(ThroughNumpy):
        def onnx_form(self, bottom):
            return bottom.sqrt()

    with pytest.raises(ExportError, match=r'net\.prototxt:3: layer "own": ThroughNumpy cannot be exported'):
        to_onnx(with_layer(ThroughNumpy), "model.onnx")
    assert not Path("model.onnx").exists()
    to_onnx(with_layer(Root), "model.onnx")
    assert run(data=torch.full((5, 3), -9.0))["own"].unique().tolist() == [3]


def test_a_wrong_form_is_refused_by_name():
    class Wrong(ThroughNumpy):
        def onnx_form(self, bottom):
            return bottom.sqrt() + 0.001

    with pytest.raises(ExportError, match='layer "own": in ONNX Runtime this Wrong gives other values'):
        to_onnx(with_layer(Wrong), "model.onnx")


def test_a_net_for_training_is_refused():
    with pytest.raises(ExportError, match="test phase"):
        to_onnx(net_of(IMAGES, phase="train"), "model.onnx")


def test_an_export_that_is_cut_short_leaves_the_earlier_one_whole():
    net = net_of(feed("x", 2), layer("AbsVal", "y", "x"))
    assert_mishaps_spare_the_earlier_file(lambda: to_onnx(net, "model.onnx", fixed=True), "model.onnx")
    assert_mishaps_spare_the_earlier_file(lambda: to_safetensors(FASHION / "fashion.caffemodel", "tensors"), "tensors")


def test_the_command_does_not_overwrite_its_input(capsys):
    fashion().save_weights("weights.safetensors")
    earlier = Path("weights.safetensors").read_bytes()
    assert command("weights.safetensors", "./weights.safetensors") == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert Path("weights.safetensors").read_bytes() == earlier


def test_the_command_writes_both_formats(capsys):
    prototxt, weights = FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel"
    assert command(prototxt, weights, "model.onnx", "--fixed", "--shape", "data=3x1x28x28") == 0
    assert "3 x 10" in capsys.readouterr().out
    assert_agree(fashion(), data=torch.rand(3, 1, 28, 28))
    assert command(weights, "weights.safetensors") == 0
    assert load_file("weights.safetensors")["conv1/bn.1"].tolist() == fashion().params["conv1/bn"][1].data.tolist()
    assert command(prototxt, "model.onnx") == command(prototxt, weights, "model.bin") == 1
    assert "name their file after the prototxt" in capsys.readouterr().err
