"""Runs Caffe models on PyTorch. Every layer type is a plugin.

The public names are listed in `__init__.pyi`. Each is imported when first used, since torch takes over a second.
"""

import ast
import importlib
from importlib import resources

_STUB = ast.parse(resources.files(__name__).joinpath("__init__.pyi").read_bytes())
_HOMES = {each.name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom) for each in line.names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
