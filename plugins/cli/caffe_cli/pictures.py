"""Draws boxes and masks on the images that they were found in."""

import colorsys
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from caffe_cli import options
from caffe_cli.arrays import is_array
from caffe_cli.batches import Result
from caffe_cli.detections import Detection
from caffe_cli.folders import make_folder
from caffe_cli.images import read_image, write_image
from caffe_cli.outputs import holds_classes, holds_detections, holds_map
from caffe_cli.preprocessing import Box
from caffe_core import Graph, ParameterError, printable, quote_all

Colour = tuple[int, int, int]

_MASK_OPACITY = 140
_LONGEST_CAPTION = 60


class Painter:
    """Saves pictures in `folder`, laid out as the `paths` are below the folder that they have in common."""

    def __init__(
        self, folder: Path, paths: Sequence[Path], graph: Graph, blobs: Sequence[str], labels: Sequence[str]
    ) -> None:
        maps = [name for name in blobs if holds_map(graph, name)]
        if not maps and not any(holds_detections(graph, name) for name in blobs):
            raise ParameterError(f"--draw needs detections or a map of classes, which {quote_all(blobs)} cannot be")
        if maps[1:]:
            raise ParameterError(f"--draw takes one map; choose with --blob among {quote_all(maps)}")
        self._maps = {name: holds_classes(graph, name) for name in maps}
        self._labels = dict(enumerate(labels))
        self._targets = _targets(folder, [path for path in paths if not is_array(path)])
        self.count = 0
        make_folder(folder)

    def paint(self, result: Result, detections: Mapping[str, Sequence[Detection]]) -> None:
        if result.view is None:
            return
        picture = Image.fromarray(read_image(result.path, grey=False))
        for name, numbered in self._maps.items():
            self._paint_mask(picture, _classes(result.blobs[name][0], numbered), result.view)
        for found in sorted((each for listed in detections.values() for each in listed), key=lambda each: each.score):
            _paint_box(picture, found)
        target = self._targets[result.path]
        make_folder(target.parent)
        write_image(target, picture, "PNG" if target.suffix.lower() == ".png" else "JPEG")
        self.count += 1

    def _paint_mask(self, picture: Image.Image, classes: Tensor, view: Box) -> None:
        """Class 0 is left clear, unless the labels say that it is more than background."""
        kinds, places = classes.unique(return_inverse=True)
        clear = "background" in self._labels.get(0, "background").lower() or len(self._labels) == 1
        shown = [kind for kind in kinds.tolist() if kind or not clear]
        tints = np.array([(*_colour(kind), _MASK_OPACITY * (kind in shown)) for kind in kinds.tolist()], np.uint8)
        left, top, right, bottom = map(round, view)
        size = max(right - left, 1), max(bottom - top, 1)
        mask = Image.fromarray(tints[places.numpy()]).resize(size, Image.Resampling.NEAREST)
        picture.paste(mask, (left, top), mask)
        below = 0.0
        for kind in shown:
            if below < picture.height:
                label = self._labels.get(kind if len(self._labels) > 1 else 0, str(kind))
                below = _caption(picture, label, _colour(kind), 0, below)


def _targets(folder: Path, paths: Sequence[Path]) -> dict[Path, Path]:
    if not paths:
        raise ParameterError("--draw is for images, not arrays")
    whole = {path: Path(os.path.abspath(path)) for path in paths}
    common = os.path.commonpath([each.parent for each in whole.values()])
    by_real_name = {os.path.realpath(path): path for path in paths}
    targets = {}
    for path in paths:
        ending = "" if path.suffix.lower() in (".jpg", ".jpeg", ".png") else ".png"
        targets[path] = target = folder / f"{whole[path].relative_to(common)}{ending}"
        options.refuse_overwriting(target, [path, by_real_name.get(os.path.realpath(target))])
    return targets


def _classes(planes: Tensor, numbered: bool) -> Tensor:
    if numbered:
        return planes[0].long()
    return planes.argmax(0) if len(planes) > 1 else (planes[0] > 0.5).long()


def _paint_box(picture: Image.Image, found: Detection) -> None:
    left, right = sorted(min(max(x, 0), picture.width - 1) for x in found.box[0::2])
    top, bottom = sorted(min(max(y, 0), picture.height - 1) for y in found.box[1::2])
    colour, height = _colour(found.kind), _text_height(picture)
    ImageDraw.Draw(picture).rectangle((left, top, right, bottom), outline=colour, width=height // 6)
    _caption(picture, f"{found.label or found.kind} {found.score:.2f}", colour, left, max(top - height - 4, 0))


def _caption(picture: Image.Image, text: str, colour: Colour, left: float, top: float) -> float:
    """Writes black on colour, moved left if it would not fit, and returns where it ends below."""
    pen, height, text = ImageDraw.Draw(picture), _text_height(picture), printable(text)[-_LONGEST_CAPTION:]
    font = ImageFont.load_default(height)
    width = pen.textlength(text, font) + 4
    left = max(min(left, picture.width - width), 0)
    pen.rectangle((left, top, left + width, top + height + 4), fill=colour)
    pen.text((left + 2, top), text, fill="black", font=font)
    return top + height + 5


def _text_height(picture: Image.Image) -> int:
    return max(12, min(picture.size) // 36)


def _colour(kind: int) -> Colour:
    """Steps of the golden angle keep any few classes' hues apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(kind * 0.381966 % 1, 0.7, 1))
    return red, green, blue
