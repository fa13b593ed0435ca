"""Training curves as a picture, with a panel for each quantity."""

import io
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from caffe_core import FileError, Place, printable, replacing

MOST_PANELS = 12
_SUFFIXES = (".png", ".svg", ".pdf")


class Point(NamedTuple):
    iteration: int
    net: str
    name: str
    value: float


def check_can_draw(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise FileError(f"the name of the picture must end in one of {', '.join(_SUFFIXES)}", Place(str(path)))
    if not os.access(path.parent, os.W_OK):
        raise FileError("cannot write into this folder", Place(str(path.parent)))
    # It may be one of the images that the run reads. Matplotlib signs its own, in all three formats.
    if path.is_file() and (contents := path.read_bytes()) and b"Matplotlib" not in contents:
        raise FileError("these are not the curves of an earlier run; choose another name", Place(str(path)))
    if not find_spec("matplotlib"):
        raise FileError("curves need matplotlib: pip install matplotlib")


def draw_curves(path: Path, points: Sequence[Point], title: str) -> None:
    from matplotlib.figure import Figure

    curves: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        curves[point.name][point.net].append(point)
    names = sorted(curves, key=lambda name: (name != "loss", "[" in name, name == "lr"))[:MOST_PANELS]
    nets = sorted({point.net for point in points}, key=lambda net: (net != "train", net))
    rows, columns = math.ceil(len(names) / 3), min(len(names), 3)
    figure = Figure((4.5 * columns, 3.4 * rows), dpi=110, layout="constrained")
    figure.suptitle(printable(title), parse_math=False)
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, index, xlabel="iteration")
        for net, curve in curves[name].items():
            iterations, values = [point.iteration for point in curve], [point.value for point in curve]
            axes.plot(iterations, values, marker="." if len(curve) < 60 else "", label=net, color=f"C{nets.index(net)}")
        axes.set_title("learning rate" if name == "lr" else printable(name), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower())  # it would leave a failed PDF open
    with replacing(path) as temporary:
        temporary.write_bytes(picture.getbuffer())
