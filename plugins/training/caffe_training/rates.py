"""The learning rate policies."""

import math

from caffe_training.params import SolverParams


def steps_taken(params: SolverParams, iteration: int, before: int) -> int:
    """How often the rate has dropped, given how often it had one iteration earlier: Caffe's `current_step`."""
    if params.lr_policy == "step":
        return iteration // params.stepsize
    if params.lr_policy == "multistep":
        return before + (before < len(params.stepvalue) and iteration >= params.stepvalue[before])
    return before


def rate(params: SolverParams, iteration: int, steps: int) -> float:
    try:
        return params.base_lr * _factor(params, iteration, steps)
    except (OverflowError, ZeroDivisionError):
        return math.inf


def _factor(params: SolverParams, iteration: int, steps: int) -> float:
    match params.lr_policy:
        case "fixed":
            return 1
        case "step" | "multistep":
            return params.gamma**steps
        case "exp":
            return params.gamma**iteration
        case "inv":
            return math.pow(1 + params.gamma * iteration, -params.power)
        case "poly":
            return float(max(0.0, 1 - iteration / params.max_iter) ** params.power)
        case "sigmoid":
            return (1 + math.tanh(params.gamma * (iteration - params.stepsize) / 2)) / 2
