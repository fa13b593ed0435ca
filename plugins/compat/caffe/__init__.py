"""pycaffe's interface on caffe-core. Each name is imported when first used, since torch takes over a second."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe.blob import Blob as Blob
    from caffe.classifier import Classifier as Classifier
    from caffe.detector import Detector as Detector
    from caffe.net import Net as Net
    from caffe.net_spec import NetSpec as NetSpec
    from caffe.python_layer import Layer as Layer

__version__ = "1.0.0"
"""Of the Caffe whose interface this is."""

TRAIN, TEST = 0, 1

_NAMES = {
    "blob": "Blob",
    "classifier": "Classifier",
    "detector": "Detector",
    "net": "Net",
    "net_spec": "NetSpec layers params to_proto",
    "python_layer": "Layer",
    "settings": """NCCL has_nccl init_log layer_type_list log registry set_device set_mode_cpu set_mode_gpu
        set_multiprocess set_random_seed set_solver_count set_solver_rank solver_count solver_rank""",
    "solver": "AdaDeltaSolver AdaGradSolver AdamSolver NesterovSolver RMSPropSolver SGDSolver Solver get_solver",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_MODULES = ("classifier", "coord_map", "detector", "dnn", "draw", "io", "net_spec", "proto")

__all__ = ["TEST", "TRAIN"]
__all__ += [*_HOMES, "io", "proto"]


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
