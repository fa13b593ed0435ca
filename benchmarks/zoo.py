"""Models to time: folders with a net.prototxt and a case.json, as in the conformance corpus."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SHARED = Path(__file__).parents[2] / "shared"
FAMOUS = ["squeezenet_v1_1", "mobilenet_v1", "googlenet", "alexnet", "resnet50", "vgg16"]
_OTHERS = """age_net binary_hash_48 caffenet densenet121 fcn8s hed hyperlpr_ssd mobilenet_ssd mobilenet_v2
openpose_body25 pvanet res10_ssd_face se_resnet50 shufflenet_v1 sphereface20 ssd300_vgg16 ssdlite_mobilenet_v2
ultraface_rfb320 vdsr yolov2"""
GROUPS = {
    "famous": FAMOUS,
    "large": sorted([*FAMOUS, *_OTHERS.split()]),  # those that take OpenCV over 5 ms, each architecture once
    "tiny": ["lenet", "mtcnn_pnet", "mtcnn_rnet", "mtcnn_onet", "mtcnn_lnet", "yoloface_50k", "landmark106"],
}


@dataclass(frozen=True)
class Model:
    name: str
    prototxt: Path
    weights: Path
    shapes: dict[str, tuple[int, ...]]
    """Of the inputs."""

    def inputs(self, batch: int) -> dict[str, NDArray[np.float32]]:
        random = np.random.default_rng(0)
        with np.load(self.prototxt.with_name("arrays.npz")) as recorded:
            return {
                name: recorded[f"in/{name}"]
                if name == "im_info"
                else random.uniform(-1, 1, (batch, *shape[1:])).astype("f4")
                for name, shape in self.shapes.items()
            }


def add_arguments(parser: argparse.ArgumentParser, default: list[str]) -> None:
    parser.add_argument("models", nargs="*", default=default, help=f"names of folders in the zoo, or {list(GROUPS)}")
    parser.add_argument("--shared", type=Path, default=SHARED, help="the folder that holds zoo/ and tools/")


def models(arguments: argparse.Namespace) -> Iterator[Model]:
    for name in (name for given in arguments.models for name in GROUPS.get(given, [given])):
        folder = next(arguments.shared.glob(f"zoo/*/{name}"), None) or sys.exit(f"no {name} in {arguments.shared}/zoo")
        case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
        with np.load(folder / "arrays.npz") as arrays:
            shapes = {key.removeprefix("in/"): arrays[key].shape for key in arrays if key.startswith("in/")}
        shapes.update({blob: tuple(shape) for blob, shape in case.get("inputs", {}).items()})
        with tempfile.TemporaryDirectory() as scratch:
            weights = folder / "weights.caffemodel"
            if case.get("weights") == "synthetic":
                weights = Path(scratch, weights.name)
                writer = arguments.shared / "tools/synthetic_weights.py"
                subprocess.run([sys.executable, writer, folder, weights], check=True)
            yield Model(name, folder / "net.prototxt", weights, shapes)
