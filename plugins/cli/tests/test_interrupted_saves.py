"""Every command that saves, on a disk that fills up and in a process that dies in the middle of a write."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image

from plugins.cli.tests.helpers import model_of, run_in_little_room
from tests.building import feed, layer

MODEL = "net.prototxt weights"
# Each command, with the room in which its files start but do not end.
REPLACING = {
    f"run {MODEL} photos --save out.npy": 2000,
    f"run {MODEL} photos --draw drawn": 500,
    f"index {MODEL} photos --code y -o out.index": 500,
    "search shop.index photos --sheet sheet.jpg": 500,
    f"bundle {MODEL} --name model --output wheels": 500,
    "subset Bias --output wheels": 500,
    "draw net.prototxt net.dot": 100,
    "compute_image_mean db mean.binaryproto": 2000,
}
CREATING = {
    "convert_imageset photos list.txt new": 8192,
    "convert_imageset photos list.txt new -backend leveldb": 20_000,
    "extract_features weights data.prototxt data new 20": 8192,
}


@pytest.fixture
def inputs(caffe):
    model_of(feed("x", 1, 1, 32, 32), layer("Sigmoid", "y", "x"))
    Path("photos").mkdir()
    Image.effect_noise((32, 32), 50).save("photos/a.jpg")
    Path("list.txt").write_text("a.jpg 0\n" * 20)
    Path("data.prototxt").write_text(layer("Data", "data", settings='data_param { source: "db" batch_size: 1 }'))
    for line in ("convert_imageset photos list.txt db", f"index {MODEL} photos --code y -o shop.index"):
        assert caffe(*line.split()).status == 0


def visible_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".part" not in str(path)}


def interrupted(line, room, killed):
    """The exit status, and what was printed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["caffe_core.net.net", "caffe_cli.main", "pytest"])
    printed, report = context.Pipe(duplex=False)
    child = context.Process(
        target=run_in_little_room, args=(line.split(), os.getcwd(), room), kwargs={"killed": killed, "report": report}
    )
    child.start()
    child.join()
    return child.exitcode, printed.recv() if printed.poll() else ""


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(("line", "room"), (REPLACING | CREATING).items())
def test_an_interrupted_save_leaves_what_was_there(caffe, line, room):
    assert caffe(*line.split()).status == 0
    if line in CREATING:
        shutil.rmtree("new")
    before = visible_files()

    status, printed = interrupted(line, room, killed=False)
    assert (status, "cannot write" in printed) == (1, True), printed
    assert (visible_files(), list(Path().rglob("*.part*"))) == (before, [])

    assert interrupted(line, room, killed=True)[0] == -signal.SIGXFSZ
    assert list(Path().rglob("*.part*")), "it must have died while it saved"
    assert visible_files() == before
    assert caffe(*line.split()).status == 0
