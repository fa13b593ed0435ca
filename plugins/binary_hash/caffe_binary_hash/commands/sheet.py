"""A contact sheet: a row for each query, with the query on the left and its matches beside it."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from caffe_binary_hash.commands.matches import Answer
from caffe_cli import terminal
from caffe_cli.images import read_image, write_image
from caffe_core import FileError, Place, printable

MOST_QUERIES, MOST_MATCHES = 50, 20

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_TILE, _GAP, _LINE = 112, 14, 15
_INK, _FAINT, _RIGHT, _WRONG = "#1f2328", "#656d76", "#0969da", "#d1242f"


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise FileError(f"a sheet's name must end in one of {', '.join(_FORMATS)}", Place(str(path)))
    return _FORMATS[path.suffix.lower()]


def save_sheet(path: Path, answers: Sequence[Answer]) -> None:
    rows, columns = min(len(answers), MOST_QUERIES), min(len(answers[0].matches), MOST_MATCHES)
    across, down = _TILE + _GAP, _TILE + 2 * _LINE + _GAP
    sheet = _Sheet((columns + 1) * across + 2 * _GAP, rows * down + _GAP)
    sheet.pen.line([(across + _GAP, _GAP), (across + _GAP, rows * down - _GAP // 2)], "#d0d7de")
    for row, answer in enumerate(answers[:rows]):
        top = _GAP + row * down
        sheet.tile(_GAP, top, answer.query, "query", answer.label, _INK)
        for column, match in enumerate(answer.matches[:columns], 1):
            colour = _INK if answer.label is None else _RIGHT if match.label == answer.label else _WRONG
            sheet.tile(2 * _GAP + column * across, top, match.image, match.distance_text, match.label, colour)
    write_image(path, sheet.image, format_of(path))
    is_cut = (rows, columns) != (len(answers), len(answers[0].matches))
    terminal.say(f"Saved the sheet to {path}" + f", with the first {rows} queries and {columns} matches" * is_cut)


class _Sheet:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.pen, self._font = ImageDraw.Draw(self.image), ImageFont.load_default(12)

    def tile(self, left: int, top: int, name: str, caption: str, label: str | None, colour: str) -> None:
        box = (left, top, left + _TILE - 1, top + _TILE - 1)
        self.pen.rectangle(box, "#eaeef2")
        try:
            picture = ImageOps.pad(Image.fromarray(read_image(Path(name), grey=False)), (_TILE, _TILE), color="#eaeef2")
            self.image.paste(picture, (left, top))
        except (FileError, ValueError):  # a row of an array, a file that has gone, or a sliver under a pixel wide
            self.pen.text((left + _TILE / 2, top + _TILE / 2), "no picture", _FAINT, self._font, "mm")
        if colour == _WRONG:
            self.pen.rectangle(box, outline=colour, width=4)
        self._write(left, top + _TILE + 2, caption if label is None else f"{caption}  {label}", colour)
        self._write(left, top + _TILE + 2 + _LINE, Path(name).name, _FAINT)

    def _write(self, left: int, top: int, text: str, colour: str) -> None:
        """Text too long for a tile loses its middle: names tend to differ at their ends."""
        shown = whole = printable(text)
        kept = min(len(whole) // 2, _TILE)
        while self.pen.textlength(shown, self._font) > _TILE:
            shown, kept = f"{whole[:kept]}...{whole[-kept:]}", kept - 1
        self.pen.text((left, top), shown, colour, self._font)
