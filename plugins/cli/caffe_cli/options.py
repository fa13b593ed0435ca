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
ModelOrName = Annotated[
    str, Argument(metavar="PROTOTXT WEIGHTS | NAME", help="A model's two files, or an installed model's name.")
]
Inputs = Annotated[list[Path], Argument(help="Images, folders of images, or .npy arrays.", show_default=False)]
Labels = Annotated[Path | None, Option(help="A text file with a class's name on each line.")]
BatchSize = Annotated[int, Option(min=1, help="How many inputs to run at once.")]

LEVEL = Option(help="The level that include and exclude rules see.", rich_help_panel="Net", show_default=False)
STAGE = Option(help="Their stages, with commas between.", rich_help_panel="Net", show_default=False)
InputShapes = Annotated[
    list[str] | None,
    Option(metavar="NAME=1x3x224x224", help="Another shape for an input.", rich_help_panel="Net", show_default=False),
]
Phase = Annotated[str, Option(help="train or test.", rich_help_panel="Net")]
Level = Annotated[int, LEVEL]
Stage = Annotated[str, STAGE]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.", rich_help_panel="Net")]
Precision = Annotated[
    str, Option(help="fp32 or bf16; on a CPU also int8, on CUDA tf32 or fp16.", rich_help_panel="Net")
]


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
