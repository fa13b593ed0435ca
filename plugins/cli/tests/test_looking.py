"""`check`, `summary`, `draw`, `layers` and `time`."""

import io
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.building import FASHION, feed, layer

PROTOTXT, WEIGHTS = FASHION / "deploy.prototxt", FASHION / "fashion.caffemodel"
AWKWARD = r"<b>[red]&amp;\\N\033[0m</b>"


def write(*lines):
    Path("net.prototxt").write_text("\n".join(lines))
    return "net.prototxt"


def row(text, first_cell):
    return next(re.split(r"\s{2,}", line.strip()) for line in text.splitlines() if line.split()[:1] == [first_cell])


@pytest.mark.parametrize("arguments", [["--help"], ["layers"], ["run", "--help"]])
def test_help_and_the_list_of_layers_do_not_wait_for_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "caffe_cli", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.search(r"\| +typer$", imports, re.MULTILINE)
    assert not re.search(r"\| +(torch|numpy)$", imports, re.MULTILINE)


def test_a_mistake_is_printed_without_a_traceback(caffe):
    done = caffe("summary", write(feed("x", 1), layer("Sigmod", "y", "x")))
    assert (done.status, done.out) == (1, "")
    assert done.err == 'error: net.prototxt:2: layer "y": unknown type "Sigmod"; did you mean "Sigmoid"?\n'


def test_check_passes_a_sound_model(caffe):
    done = caffe("check", PROTOTXT, WEIGHTS)
    assert (done.status, done.err) == (0, "")
    assert done.out.splitlines()[1:] == ["Missing (0): none", "Spare (0): none", "No problems in 28 layers."]


def test_check_lists_faults_of_net_and_weights_together(caffe):
    text = PROTOTXT.read_text().replace('name: "latent"', 'name: "hidden"').replace("num_output: 10", "num_output: 12")
    done = caffe("check", write(text.replace('"Softmax"', '"Softmax" axis: 1')), WEIGHTS)
    assert done.status == 1
    assert re.findall(r'layer "(\w+)"', done.err) == ["hidden", "logits", "scores", "prob"]
    assert "Missing (1): hidden\nSpare (1): latent\n" in done.out


def test_summary_counts_parameters_flops_and_memory(caffe):
    # 16 filters of 3 by 3, at 2 by 28 by 28 places.
    out = caffe("summary", PROTOTXT, "--shape", "data=2x1x28x28").out
    assert row(out, "conv1") == ["conv1", "Convolution", "2x16x28x28", "144", "451.6 k", "98.6 KiB"]


def test_summary_counts_a_shared_weight_once(caffe):
    tied = 'param { name: "w" } inner_product_param { num_output: 3 bias_term: false }'
    net = write(
        feed("x", 1, 3), layer("InnerProduct", "a", "x", settings=tied), layer("InnerProduct", "b", "a", settings=tied)
    )
    assert row(caffe("summary", net).out, "Total") == ["Total", "3 layers", "9", "36", "72 B"]


def test_summary_cuts_a_long_list_of_tops_short(caffe):
    net = write(feed("row", 1, 26), layer("Slice", "cut", "row", " ".join("abcdefghijklmnopqrstuvwxyz")))
    assert row(caffe("summary", net).out, "cut")[2] == "1x1, 1x1, 1x1, 1x1 and 22 more"


def test_names_stay_text_in_a_table(caffe):
    assert r"<b>[red]&amp;\N\x1b[0m</b>" in caffe("summary", write(feed(AWKWARD, 1))).out


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(caffe):
    Path("net.prototxt").write_text(feed("café", 1), encoding="utf-8")
    with redirect_stdout(io.TextIOWrapper(printed := io.BytesIO(), "ascii", write_through=True)):
        assert caffe("summary", "net.prototxt").status == 0
        assert rb"caf\xe9" in printed.getvalue()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_names_stay_text_in_a_picture(caffe):
    assert caffe("draw", write(feed(AWKWARD, 1)), "net.svg").status == 0
    assert r"<b>[red]&amp;\N\x1b[0m</b>" in ElementTree.parse("net.svg").getroot().itertext()


def test_without_graphviz_the_graph_is_written_as_text(caffe, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = caffe("draw", PROTOTXT, "net.png")
    assert (done.status, Path("net.png").exists()) == (0, False)
    assert "Graphviz is not installed" in done.err
    assert Path("net.dot").read_text() == caffe("draw", PROTOTXT).out
    assert Path("net.dot").read_text().count("->") == 29


def test_layers_lists_types_and_describes_one(caffe):
    assert row(caffe("layers").out, "SPP")[:2] == ["SPP", "caffe-standard-layers"]
    out = caffe("layers", "inner_product").out
    assert "Blobs: W (num_output, K)" in out
    assert row(out, "num_output")[1:3] == ["int", "required"]
    assert row(out, "bias_term")[1:3] == ["bool", "true"]
    assert 'did you mean "Pooling"' in caffe("layers", "Poolin").err


def test_time_takes_caffe_s_flags(caffe):
    out = caffe("time", "-model", PROTOTXT, "-iterations=2", "-weights", WEIGHTS).out
    assert row(out, "conv1")[1] == "Convolution + BatchNorm + Scale + ReLU"
    assert re.search(r"Average Forward pass: \d+\.\d+ ms\.", out)


def test_time_includes_the_backward_pass_in_training(caffe, device):
    net = write(PROTOTXT.read_text(), layer("Reduction", "loss", "prob", settings="loss_weight: 1"))
    assert "Average Backward pass" in caffe("time", net, "-phase", "TRAIN", "--iterations", 2, "--device", device).out
