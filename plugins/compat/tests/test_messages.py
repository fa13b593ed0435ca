"""caffe_pb2, what is drawn from it, and the commands."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf import text_format

import caffe
import caffe.draw
import caffe_core
from caffe import layers as L, params as P
from caffe.proto import caffe_pb2
from caffe_cli.main import main
from tests.building import FASHION

OLD_NET = """input: "x" input_dim: [1, 2, 1, 1]
layers { name: "fit" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 3
         inner_product_param { num_output: 1 bias_term: false } }"""


def command(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(arguments))
    return ending.value.code


def test_messages_have_the_wire_numbers_and_defaults_of_bvlc():
    assert caffe_pb2.Datum(channels=1, label=7).SerializeToString() == b"\x08\x01\x28\x07"
    net = caffe_pb2.NetParameter.FromString((FASHION / "fashion.caffemodel").read_bytes())
    first = next(layer for layer in net.layer if layer.name == "conv1")
    assert (first.type, first.convolution_param.weight_filler.type) == ("Convolution", "msra")
    assert first.convolution_param.num_output == first.blobs[0].shape.dim[0]
    assert (caffe_pb2.SolverParameter().type, caffe_pb2.LRNParameter().beta, caffe_pb2.TEST) == ("SGD", 0.75, 1)


def test_the_blocks_of_plugins_are_known():
    text = """permute_param { order: [0, 2, 1] } pooling_param { ceil_mode: false }
        detection_output_param { code_type: CENTER_SIZE nms_param { top_k: 5 } }"""
    layer = caffe_pb2.LayerParameter.FromString(text_format.Merge(text, caffe_pb2.LayerParameter()).SerializeToString())
    block = layer.detection_output_param
    assert (layer.permute_param.order, block.code_type, block.nms_param.top_k) == ([0, 2, 1], 2, 5)
    assert (layer.pooling_param.ceil_mode, caffe_pb2.PoolingParameter().ceil_mode) == (False, True)


def test_a_specification_with_a_plugin_runs():
    n = caffe.NetSpec()
    n.x = L.Input(shape={"dim": [1, 2, 3]})
    n.y = L.Permute(n.x, order=[0, 2, 1])
    Path("net.prototxt").write_text(str(n.to_proto()))
    assert caffe.Net("net.prototxt", caffe.TEST).blobs["y"].shape == (1, 3, 2)
    with pytest.raises(AttributeError, match="kernal_size"):
        L.Pooling(n.x, pool=P.Pooling.MAX, kernal_size=2).to_proto()


def test_a_specification_may_be_deeper_than_pythons_stack():
    top = L.Input()
    for _ in range(3000):
        top = L.ReLU(top)
    assert top.to_proto().layer[-1].name == "ReLU3000"


def test_arrays_go_through_messages():
    array = np.arange(6, dtype=np.uint8).reshape(1, 2, 3)
    for values in (array, array / 4):
        assert caffe.io.datum_to_array(caffe.io.array_to_datum(values, np.int64(1))).tolist() == values.tolist()
    Path("mean").write_bytes(caffe.io.array_to_blobproto(array).SerializeToString())
    assert caffe_core.read_binaryproto("mean").tolist() == array.tolist()


def test_a_drawing_has_one_phase_and_keeps_names_as_text():
    net = text_format.Merge((FASHION / "train_val.prototxt").read_text(), caffe_pb2.NetParameter())
    net.layer.add(name="<b>\\N</b>", type="Anything", include=[{"phase": caffe.TEST}])
    assert rb"<b>\\N</b>" in caffe.draw.draw_net(net, "LR", "dot")
    assert b"Anything" not in caffe.draw.draw_net(net, "LR", "dot", caffe.TRAIN)
    if shutil.which("dot"):
        caffe.draw.draw_net_to_file(net, "net.png")
        assert Path("net.png").read_bytes().startswith(b"\x89PNG")


def test_an_old_net_is_upgraded_as_text_and_as_binary():
    Path("old.prototxt").write_text(OLD_NET)
    old = text_format.Merge(OLD_NET, caffe_pb2.NetParameter())
    old.layers[0].blobs.add(num=1, channels=1, height=1, width=2, data=[3, 4])
    Path("old.caffemodel").write_bytes(old.SerializeToString())
    assert command("upgrade_net_proto_text", "old.prototxt", "new.prototxt") == 0
    assert command("upgrade_net_proto_binary", "old.caffemodel", "new.caffemodel") == 0
    text = text_format.Merge(Path("new.prototxt").read_text(), caffe_pb2.NetParameter())
    for net in (text, caffe_pb2.NetParameter.FromString(Path("new.caffemodel").read_bytes())):
        assert ([layer.type for layer in net.layer], net.layer[1].param[0].lr_mult) == (["Input", "InnerProduct"], 3)
    assert caffe_core.Net("new.prototxt", "new.caffemodel").forward(x=np.ones((1, 2, 1, 1)))["y"].item() == 7


def test_an_old_solver_is_upgraded_but_never_onto_itself(capsys):
    Path("old").write_text("solver_type: ADAGRAD base_lr: 0.1")
    assert command("upgrade_solver_proto_text", "old", "new") == 0
    assert Path("new").read_text() == 'base_lr: 0.1\ntype: "AdaGrad"\n'
    assert command("upgrade_solver_proto_text", "old", "old") == 1
    assert "one of the inputs" in capsys.readouterr().err


def test_device_query_describes_a_gpu_or_says_that_there_is_none(capsys):
    status, printed = command("device_query", "-gpu", "all"), capsys.readouterr()
    if torch.cuda.is_available():
        assert (status, torch.cuda.get_device_name(0) in printed.out) == (0, True)
    else:
        assert (status, "finds no GPU" in printed.err) == (1, True)
