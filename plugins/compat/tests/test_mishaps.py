"""Saves that are cut short, Ctrl-C, threads that share a net, and copies of one."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe import commands, dnn
from caffe.proto import caffe_pb2
from tests.building import feed, layer
from tests.mishaps import assert_mishaps_spare_the_earlier_file, interrupted_at_each_line

DUPLICATES = [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]


@pytest.fixture
def prototxt():
    """The output is 2 |x| + |x|, by way of a Split."""
    gain = "param { lr_mult: 0 } scale_param { filler { value: 2 } }"
    lines = feed("x", 2, 1), layer("AbsVal", "size", "x"), layer("Scale", "gain", "size", settings=gain)
    Path("net.prototxt").write_text("\n".join([*lines, layer("Eltwise", "sum", "gain size"), "force_backward: true"]))
    return "net.prototxt"


@pytest.mark.parametrize("kind", ["save", "save_hdf5", "draw", "upgrade"])
def test_a_save_that_is_cut_short_leaves_the_earlier_file_whole(prototxt, kind):
    net, message = caffe.Net(prototxt), caffe_pb2.NetParameter(layer=[{"name": "x", "type": "Input"}])
    save = {
        "save": net.save,
        "save_hdf5": net.save_hdf5,
        "draw": lambda path: caffe.draw.draw_net_to_file(message, path),
        "upgrade": lambda path: commands.upgrade_net_proto_text(Path(prototxt), Path(path)),
    }[kind]
    assert_mishaps_spare_the_earlier_file(lambda: save("saved.dot"), "saved.dot")


def test_ctrl_c_anywhere_in_a_pass_leaves_the_net_usable(prototxt):
    net, count = caffe.Net(prototxt), 0

    def both_ways(x):
        return net.forward(x=x)["sum"].tolist(), net.backward(sum=[[1], [2]])["x"].tolist()

    both_ways([[0], [0]])
    for count, _ in enumerate(interrupted_at_each_line(lambda: both_ways([[5], [5]]), "caffe"), 1):
        assert both_ways([[-count], [1]]) == ([[3 * count], [3]], [[-3], [6]])
    assert count > 100


def in_eight_threads(work):
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(work, range(1, 9)))


def test_threads_that_share_a_net_get_their_own_copies(prototxt):
    net = caffe.Net(prototxt)
    results = in_eight_threads(lambda n: net.forward_all(x=np.full((20 + n, 1), -n))["sum"].tolist())
    assert results == [[[3 * n]] * (20 + n) for n in range(1, 9)]


def test_threads_that_share_a_dnn_net_run_on_their_own_inputs(prototxt):
    net, all_set = dnn.readNetFromCaffe(prototxt), threading.Barrier(8, timeout=60)

    def work(n):
        net.setInput(np.full((n, 1), -n))
        all_set.wait()
        return [top.tolist() for top in net.forward(["gain", "sum"])]

    assert in_eight_threads(work) == [[[[2 * n]] * n, [[3 * n]] * n] for n in range(1, 9)]


def test_one_thread_may_set_the_input_of_anothers_pass(prototxt):
    net = dnn.readNetFromCaffe(prototxt)
    net.setInput([[0]])
    net.forward()
    in_eight_threads(lambda n: net.setInput([[4]]))
    assert net.forward().tolist() == [[12]]


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_of_a_net_has_blobs_and_weights_of_its_own(prototxt, duplicate):
    net = caffe.Net(prototxt)
    net.blobs["x"].reshape(1, 1)
    held = net.blobs["x"].data, net.forward(x=[[1]])["sum"]
    other = duplicate(net)
    other.params["gain"][0].data[...] = 4
    assert other.forward()["sum"].tolist() == [[5]]
    assert other.forward(x=[[-2]])["sum"].tolist() == [[10]]
    assert other.backward(sum=[[1]])["x"].tolist() == [[-5]]
    assert [view.tolist() for view in (*held, net.params["gain"][0].data)] == [[[1]], [[3]], [2]]


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_of_a_dnn_net_has_weights_of_its_own(prototxt, duplicate):
    net = dnn.readNetFromCaffe(prototxt)
    net.setInput([[1]])
    other = duplicate(net)
    other.getLayer("gain").blobs = [[4]]
    assert [each.forward().item() for each in (net, other)] == [3, 5]
