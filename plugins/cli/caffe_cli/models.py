"""A model on the command line: its two files, or the name under which it is installed."""

import os
import re
from pathlib import Path

import caffe_core
from caffe_core import ParameterError

NAME = re.compile(r"[A-Za-z](?:[A-Za-z0-9_-]{0,62}[A-Za-z0-9])?")
"""What a model may be called."""


def is_name(argument: str) -> bool:
    """A file wins over a model of its name."""
    return bool(NAME.fullmatch(argument)) and not os.path.isfile(argument)


def identify(first: str, rest: list[Path]) -> tuple["caffe_core.Model", list[Path]]:
    """The model that the arguments start with, and the inputs that follow it."""
    if is_name(first):
        return caffe_core.find_model(first), rest
    if len(rest) < 2:
        raise ParameterError("after a prototxt, give its weights and then at least one input")
    return caffe_core.Model(prototxt=Path(first), weights=rest[0]), rest[1:]
