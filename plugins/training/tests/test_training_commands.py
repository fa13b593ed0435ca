import csv
import re
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import caffe_core
from caffe_training import Solver
from caffe_training.commands.deploy import deploy
from tests.building import FASHION, assert_near, fashion, layer
from tests.corpus import SHARED, cases
from tests.mishaps import assert_mishaps_spare_the_earlier_file, files

# What BVLC Caffe 1.0 logs for the case test_net from its fillers, with display, test_interval and snapshot as below.
BVLC_LOG = """\
solver.cpp:272] Solving
solver.cpp:273] Learning Rate Policy: fixed
solver.cpp:330] Iteration 0, Testing net (#0)
solver.cpp:384] Test loss: 1.09861
solver.cpp:397]     Test net output #0: accuracy = tie
solver.cpp:397]     Test net output #1: loss = 1.09861 (* 1 = 1.09861 loss)
solver.cpp:218] Iteration 0 (speed/4 iters), loss = 1.09861
solver.cpp:237]     Train net output #0: loss = 1.09861 (* 1 = 1.09861 loss)
sgd_solver.cpp:105] Iteration 0, lr = 0.2
solver.cpp:330] Iteration 4, Testing net (#0)
solver.cpp:384] Test loss: 1.2482
solver.cpp:397]     Test net output #0: accuracy = 0
solver.cpp:397]     Test net output #1: loss = 1.2482 (* 1 = 1.2482 loss)
solver.cpp:218] Iteration 4 (speed/4 iters), loss = 0.974011
solver.cpp:237]     Train net output #0: loss = 0.974011 (* 1 = 0.974011 loss)
sgd_solver.cpp:105] Iteration 4, lr = 0.2
solver.cpp:447] Snapshotting to binary proto file s_iter_8.caffemodel
sgd_solver.cpp:273] Snapshotting solver state to binary proto file s_iter_8.solverstate
solver.cpp:310] Iteration 8, loss = 1.13162
solver.cpp:330] Iteration 8, Testing net (#0)
solver.cpp:384] Test loss: 1.44348
solver.cpp:397]     Test net output #0: accuracy = 0.5
solver.cpp:397]     Test net output #1: loss = 1.44348 (* 1 = 1.44348 loss)
solver.cpp:315] Optimization Done.
caffe.cpp:290] Running for 2 iterations.
caffe.cpp:313] Batch 0, accuracy = 0
caffe.cpp:313] Batch 0, loss = 2.16655
caffe.cpp:313] Batch 1, accuracy = 1
caffe.cpp:313] Batch 1, loss = 0.72041
caffe.cpp:318] Loss: 1.44348
caffe.cpp:330] accuracy = 0.5
caffe.cpp:330] loss = 1.44348 (* 1 = 1.44348 loss)"""


@pytest.mark.parametrize("case", cases("solvers", lambda case: case.name == "test_net"))
def test_train_and_test_log_what_caffe_logs(case, caffe, project, tmp_path, monkeypatch):
    monkeypatch.chdir(case.unpack(tmp_path))
    fields = {"display": 4, "test_interval": 4, "snapshot": 8, "snapshot_prefix": '"s"', "test_compute_loss": "true"}
    project.solver(**fields, base_lr=0.2, weight_decay=0.05, test_iter=2, max_iter=8)
    log = caffe("train", "-solver=solver.prototxt").err
    log += caffe("test", "-model", "net.prototxt", "-weights", "s_iter_8.caffemodel", "-iterations", 2).err

    lines = [re.fullmatch(r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ (.*?) ?", line)[1] for line in log.splitlines()]
    lines[4] = lines[4].replace("= 0", "= tie")  # 1.0 counts ties as hits, and master does not
    text, decimal = re.sub(r"\S+ iter/s, \S+s/", "(speed/", "\n".join(lines)), re.compile(r"\d+\.\d+")
    assert decimal.sub("x", text) == decimal.sub("x", BVLC_LOG)
    numbers, recorded = (list(map(float, decimal.findall(each))) for each in (text, BVLC_LOG))
    assert numbers == pytest.approx(recorded, abs=2e-5)


def test_glogs_variable_silences_the_log(caffe, project, monkeypatch):
    monkeypatch.setenv("GLOG_minloglevel", "2")
    result = caffe("train", "-solver", project.solver(display=1))
    assert (result.status, result.err) == (0, "")


def test_debug_info_logs_magnitudes(caffe, project):
    project.net(data=project.rows([[-2.0, 4.0]]))
    log = caffe("train", "-solver", project.solver(display=12, debug_info="true")).err
    assert "[Forward] Layer rows, top blob data data: 3\n" in log
    assert "[Backward] Layer scores, param blob 1 diff:" in log


def test_metrics_carry_on_across_a_resume_and_are_drawn(caffe, project):
    def table():
        with open("metrics.csv", newline="") as file:
            return list(csv.reader(file))

    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace('top: "accuracy"', 'top: "=$1$"'))
    solver = project.solver(display=3, test_iter=1, test_interval=6, snapshot=6)
    reports = ("--metrics", "metrics.csv", "--curves", "curves.png")
    assert caffe("train", "-solver", solver, *reports).status == 0
    unbroken = table()
    assert unbroken[0] == ["iteration", "net", "name", "value"]
    assert ["9", "train", "lr", "0.05"] in unbroken
    assert [row[0] for row in unbroken if row[1:3] == ["test", "'=$1$"]] == ["0", "6", "12"]
    with Image.open("curves.png") as picture:
        assert picture.width > 2 * picture.height  # three panels in a row

    assert caffe("train", "-solver", solver, "-snapshot", "run_iter_6.solverstate", *reports[:2]).status == 0
    assert table() == unbroken


def test_fine_tuning_reports_each_layer(caffe, project):
    Solver(project.solver()).net.save_weights("old.caffemodel")
    project.net(classes=5)
    arguments = ("train", "-solver", "solver.prototxt", "-weights", "old.caffemodel")
    assert "--reinit-mismatched" in caffe(*arguments).err
    log = caffe(*arguments, "--reinit-mismatched").err
    assert "Loaded (1): hidden" in log
    assert "Started afresh: scores: blob 0 in old.caffemodel has shape (3, 6), but the layer needs shape (5, 6)" in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-weights run_iter_12.caffemodel", "could overwrite it"),
        ("-weights run_iter_12.caffemodel -snapshot run_iter_12.solverstate", "give -snapshot alone"),
        ("--metrics list.txt", "not the metrics of an earlier run"),
        ("--metrics net.prototxt", "not the metrics of an earlier run"),
        ("--metrics 3.png", "not the metrics of an earlier run"),
        ("--curves 3.png", "not the curves of an earlier run"),
        ("--plugin absent", "fails to load"),
        ("--curves curves.doc", ".png"),
        ("-gpu 0,0", "different numbers"),
        ("-gpu 0,99", "cuda:"),
    ],
)
def test_train_refuses_before_it_changes_a_file(caffe, project, arguments, message):
    Solver(project.solver()).solve()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = caffe("train", "-solver", "solver.prototxt", *arguments.split())
    assert (result.status, message in result.err) == (1, True), result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_deployed_fashion_net_predicts_what_the_shipped_one_does(caffe):
    source = FASHION / "train_val.prototxt"
    assert "--shape data=" in caffe("deploy", source).err
    assert "--scale 0.00390625" in caffe("deploy", source, "out.prototxt", "--shape", "data=2x1x28x28").out
    images = torch.rand(2, 1, 28, 28)
    outputs = caffe_core.Net("out.prototxt", FASHION / "fashion.caffemodel").forward(data=images)
    assert list(outputs) == ["prob"]
    assert_near(outputs["prob"], fashion().forward(data=images)["prob"])


def deployed(caffe, *arguments):
    text = caffe("deploy", *arguments).out
    return text, caffe_core.read_graph(caffe_core.parse_prototxt(text))


def test_deploy_takes_the_shape_from_the_data_and_drops_what_only_training_needs(caffe, project):
    project.net(middle=[layer("BatchNorm", "norm", "hidden", "hidden", "batch_norm_param { use_global_stats: false }")])
    with open("net.prototxt", "a") as file:
        file.write(
            layer("Power", "target", "label")
            + layer("Reduction", "size", "hidden", None, "reduction_param { axis: 1 }")
        )
        file.write(layer("UnheardOfLoss", "other", "size target") + layer("Eltwise", "total", "loss other"))
    text, graph = deployed(caffe, "net.prototxt")
    assert [node.name for node in graph.nodes] == ["data", "hidden", "norm", "tanh", "scores", "size", "prob"]
    assert graph.shapes[graph.inputs["data"]] == (1, 1, 4, 4)
    assert not any(node.layer.stateful for node in graph.nodes)
    assert "for caffe run: --crop 4 --mean 128 --scale 0.01\n" in text
    assert "one of the inputs" in caffe("deploy", "net.prototxt", "net.prototxt").err


@pytest.mark.parametrize("output", ["weights.caffemodel", "list.txt"])
def test_deploy_overwrites_only_a_prototxt(caffe, project, output):
    caffe_core.Net("net.prototxt").save_weights("weights.caffemodel")
    before = files()
    assert "not a prototxt" in caffe("deploy", "net.prototxt", output).err
    assert files() == before


def test_a_deploy_net_that_cannot_be_written_leaves_the_earlier_one_whole(project):
    assert_mishaps_spare_the_earlier_file(lambda: deploy(Path("net.prototxt"), Path("out.prototxt")), "out.prototxt")


PYTHON_LAYER = """
import caffe

class Twice(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = 2 * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * top[0].diff
"""


def test_python_layers_run_only_when_allowed(caffe, project, monkeypatch):
    Path("doubling.py").write_text(PYTHON_LAYER)
    monkeypatch.syspath_prepend(Path.cwd())
    project.net(middle=[layer("Power", "twice", "hidden", "hidden", "power_param { scale: 2 }")])
    native = Solver(project.solver())
    native.step(12)
    project.net(
        middle=[layer("Python", "twice", "hidden", "hidden", 'python_param { module: "doubling" layer: "Twice" }')]
    )
    commands = ["train -solver solver.prototxt", "test -model net.prototxt -weights run_iter_12.caffemodel"]
    commands = [command.split() for command in (*commands, "deploy net.prototxt")]
    for command in commands:
        assert "add --plugin caffe.python_layer" in caffe(*command).err
    assert "doubling" not in sys.modules
    for command in commands:
        assert caffe(*command, "--plugin", "caffe.python_layer").status == 0
    trained = caffe_core.read_weights("run_iter_12.caffemodel")[0].blobs[0].array()
    assert_near(torch.from_numpy(trained), native.net.params["hidden"][0].data)


@pytest.mark.skipif(not (SHARED / "caffe/mycaffe").exists(), reason="MyCaffe's files are not in this repository")
def test_mycaffes_lenet_is_deployed(caffe):
    _, graph = deployed(caffe, SHARED / "caffe/mycaffe/lenet_train_test.prototxt", "--shape", "data=1x1x28x28")
    assert {name: graph.shapes[value] for name, value in graph.outputs.items()} == {"prob": (1, 10)}
