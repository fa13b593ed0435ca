import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from plugins.cli.tests.conftest import caffe as caffe
from tests.building import layer


def inner_product(name, bottom, outputs):
    filler = 'weight_filler { type: "xavier" }'
    return layer("InnerProduct", name, bottom, settings=f"inner_product_param {{ num_output: {outputs} {filler} }}")


class Project:
    """A small classifier of shuffled, cropped and mirrored images, in the working directory."""

    def __init__(self):
        random = np.random.default_rng(0)
        for row in range(11):
            Image.fromarray(random.integers(256, size=(5, 5), dtype=np.uint8)).save(f"{row}.png")
        Path("list.txt").write_text("".join(f"{row}.png {row % 3}\n" for row in range(11)))
        self.net()

    def net(self, batch=4, classes=3, middle=(), data=None):
        """`middle` is layers that work in place on the blob `hidden`."""
        source = f'image_data_param {{ source: "list.txt" batch_size: {batch} shuffle: true is_color: false }}'
        transform = "transform_param { crop_size: 4 mirror: true mean_value: 128 scale: 0.01 }"
        lines = [
            'name: "Small"',
            data or layer("ImageData", "images", "", "data label", source + transform),
            inner_product("hidden", "data", 6),
            *middle,
            layer("TanH", "tanh", "hidden", "hidden"),
            inner_product("scores", "hidden", classes),
            layer("Accuracy", "accuracy", "scores label", settings="include { phase: TEST }"),
            layer("SoftmaxWithLoss", "loss", "scores label"),
        ]
        Path("net.prototxt").write_text("\n".join(lines))

    def rows(self, data):
        """A data layer that serves these rows one by one."""
        with h5py.File("rows.h5", "w") as file:
            file["data"], file["label"] = data, np.zeros(len(data))
        Path("files.txt").write_text("rows.h5")
        return layer("HDF5Data", "rows", "", "data label", 'hdf5_data_param { source: "files.txt" batch_size: 1 }')

    def solver(self, **fields):
        usual = {"net": '"net.prototxt"', "base_lr": 0.05, "momentum": 0.9, "lr_policy": "fixed", "max_iter": 12}
        fields = usual | {"weight_decay": 0.01, "random_seed": 1, "snapshot_prefix": '"run"'} | fields
        lines = (f"{name}: {value}\n" for name, value in fields.items() if value is not None)
        Path("solver.prototxt").write_text("".join(lines))
        return "solver.prototxt"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    return Project()


@pytest.fixture
def start():
    """Starts `caffe train` in a process of its own, which does not outlive the test."""
    started = []

    def run(*arguments, launcher=(), **options):
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        command = [sys.executable, *launcher, "-m", "caffe_cli", "train", "-solver", "solver.prototxt", *arguments]
        with open("log", "w") as log:
            settings = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
            started.append(subprocess.Popen(command, env=settings, **{"stderr": log} | options))
        return started[-1]

    yield run
    for process in started:
        process.terminate()
        process.wait(60)
