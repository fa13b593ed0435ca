"""A net from files, or from their contents."""

import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import caffe_core
from caffe.dnn.net import Net
from caffe_core import StrPath

Source = StrPath | bytes | bytearray | memoryview | NDArray[np.uint8]
"""A file's name, or its contents."""


def readNetFromCaffe(
    prototxt: Source = "", caffeModel: Source = "", *, bufferProto: Source = "", bufferModel: Source = ""
) -> Net:
    text = prototxt if _is_given(prototxt) else bufferProto
    weights = caffeModel if _is_given(caffeModel) else bufferModel
    if isinstance(text, str | os.PathLike):
        definition = caffe_core.read_prototxt(text)
    else:
        definition = caffe_core.parse_prototxt(bytes(text).decode("utf-8-sig", "surrogateescape"))
    if not _is_given(weights):
        return Net(definition, [])
    if isinstance(weights, str | os.PathLike):
        return Net(definition, caffe_core.read_weights(weights), os.fspath(weights))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "buffer.caffemodel")).write_bytes(bytes(weights))
        return Net(definition, caffe_core.read_weights(path))


def readNet(model: Source, config: Source = "", framework: Source = "") -> Net:
    """Takes the two files in either order, or `("caffe", weights, prototxt)` as buffers."""
    if not isinstance(config, str | os.PathLike):
        return readNetFromCaffe(framework, config)
    swapped = ".prototxt" in Path(str(model)).name.lower() or str(config).lower().endswith(".caffemodel")
    return readNetFromCaffe(model, config) if swapped else readNetFromCaffe(config, model)


def _is_given(source: Source) -> bool:
    return isinstance(source, os.PathLike) or len(source) > 0
