"""Stands in for `cv2.dnn` where it reads Caffe models, as OpenCV 5 no longer does. OpenCV itself is not needed.

Names that have nothing to do with Caffe, such as `NMSBoxes`, are OpenCV's own if it is installed.
"""

import importlib
from contextlib import suppress

from caffe.dnn.custom import registerLayer as registerLayer, unregisterLayer as unregisterLayer
from caffe.dnn.images import blobFromImage as blobFromImage, blobFromImages as blobFromImages
from caffe.dnn.net import (
    DNN_TARGET_CUDA as DNN_TARGET_CUDA,
    DNN_TARGET_CUDA_FP16 as DNN_TARGET_CUDA_FP16,
    Net as Net,
)
from caffe.dnn.reading import readNet as readNet, readNetFromCaffe as readNetFromCaffe

DNN_BACKEND_DEFAULT, DNN_BACKEND_HALIDE, DNN_BACKEND_INFERENCE_ENGINE, DNN_BACKEND_OPENCV = range(4)
DNN_BACKEND_VKCOM, DNN_BACKEND_CUDA = 4, 5
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16, DNN_TARGET_MYRIAD, DNN_TARGET_VULKAN = range(5)


def __getattr__(name: str) -> object:
    if not name.startswith("_"):
        with suppress(ImportError):
            return getattr(importlib.import_module("cv2.dnn"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
