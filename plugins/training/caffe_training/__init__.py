"""Trains Caffe models. Each name is imported when first used, since torch takes over a second."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_training.divergence import DivergenceError as DivergenceError
    from caffe_training.log import CaffeLog as CaffeLog
    from caffe_training.metrics import Metrics as Metrics
    from caffe_training.observer import Observer as Observer
    from caffe_training.solver import Solver as Solver

_HOMES = {
    "CaffeLog": "log",
    "DivergenceError": "divergence",
    "Metrics": "metrics",
    "Observer": "observer",
    "Solver": "solver",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
