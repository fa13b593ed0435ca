"""The activations that a kernel applies as it stores its result."""

import math

import triton
import triton.language as tl

from caffe_core import Activation


def split(activation: Activation | None) -> tuple[tuple[float, float, float], Activation | None]:
    """The arguments of `activate`, and the activation if it is not one that those can express."""
    match activation:
        case Activation("relu"):
            return (1.0, 0.0, math.inf), None
        case Activation("leaky_relu", (slope,)):
            return (float(slope), -math.inf, math.inf), None
        case Activation("hardtanh", (low, high)):
            return (1.0, float(low), float(high)), None
    return (1.0, -math.inf, math.inf), activation


@triton.jit
def activate(values: tl.tensor, slope: float, low: float, high: float) -> tl.tensor:
    return tl.clamp(tl.where(values < 0, values * slope, values), low, high, tl.PropagateNan.ALL)
