"""Caffe models for other runtimes. Each name is imported when first used, since torch takes over a second."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_export.errors import ExportError as ExportError
    from caffe_export.exporting import Export as Export, to_onnx as to_onnx
    from caffe_export.weights import to_safetensors as to_safetensors

_HOMES = {"Export": "exporting", "ExportError": "errors", "to_onnx": "exporting", "to_safetensors": "weights"}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
