"""Arguments and options that mean the same in every subcommand."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from caffe_core import FileError, ParameterError, Place, quote

Prototxt = Annotated[Path, Argument(help="The net's definition.", show_default=False)]
Weights = Annotated[Path, Argument(help="A .caffemodel or HDF5 file.", show_default=False)]
OptionalWeights = Annotated[Path | None, Argument(help="A .caffemodel or HDF5 file.", show_default=False)]

InputShapes = Annotated[
    list[str] | None,
    Option(metavar="NAME=1x3x224x224", help="Another shape for an input.", rich_help_panel="Net", show_default=False),
]
Phase = Annotated[str, Option(help="train or test.", rich_help_panel="Net")]
Level = Annotated[int, Option(help="The level that include and exclude rules see.", rich_help_panel="Net")]
Stage = Annotated[str, Option(help="Their stages, with commas between.", rich_help_panel="Net", show_default=False)]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.", rich_help_panel="Net")]
Precision = Annotated[
    str, Option(help="fp32 or bf16; on a CPU also int8, on CUDA tf32 or fp16.", rich_help_panel="Net")
]


def _preprocessing(text: str, metavar: str) -> object:
    return Option(help=text, metavar=metavar, rich_help_panel="Preprocessing", show_default=False)


Mean = Annotated[
    str | None, _preprocessing("To subtract: 104,117,123 in the net's channel order, or a mean file.", "VALUES|FILE")
]
Scale = Annotated[str, _preprocessing("Multiplies pixels (0 to 255) after the mean is taken off: 1/255.", "NUMBER")]
ChannelOrder = Annotated[str, _preprocessing("bgr, as Caffe reads images (the default), or rgb.", "ORDER")]
Resize = Annotated[
    str | None,
    _preprocessing("HEIGHTxWIDTH, the shorter side before a crop, or none. By default the net's input size.", "SIZE"),
]
Crop = Annotated[str | None, _preprocessing("The centre to keep: HEIGHTxWIDTH, or one side of a square.", "SIZE")]


def stages(option: str) -> list[str]:
    return [stage.strip() for stage in option.split(",") if stage.strip()]


def input_shapes(option: list[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in option or ():
        if not (match := re.fullmatch(r"(.+)=(\d{1,10}(?:[x,]\d{1,10})*)", text)):
            raise ParameterError(f"--shape takes an input's name and sizes, as in data=1x3x224x224, not {quote(text)}")
        shapes[match[1]] = tuple(map(int, re.split("[x,]", match[2])))
    return shapes


def refuse_overwriting(output: Path, inputs: Iterable[str | Path | None]) -> None:
    if output.exists() and any(path and os.path.exists(path) and output.samefile(path) for path in inputs):
        raise FileError("this is one of the inputs; choose another name for the output", Place(str(output)))
