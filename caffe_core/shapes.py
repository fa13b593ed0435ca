"""Shapes, and the checks on them that most layers need."""

import math

from caffe_core.errors import ShapeError

Shape = tuple[int, ...]

MOST_AXES = 32
MOST_ELEMENTS = 2**31 - 1


def axis_of(shape: Shape, axis: int, field: str = "axis") -> int:
    """The position of `axis` in `shape`. A negative one counts from the end."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"{field} {axis} is out of range for a bottom of shape {shape}; axes are counted from 0")
    return axis % len(shape)


def require_axes(shape: Shape, *names: str) -> None:
    """Refuses a bottom that lacks one axis for each name, or is empty along any but the first."""
    if len(shape) != len(names):
        raise ShapeError(f"needs a bottom with {len(names)} axes ({', '.join(names)}), not of shape {shape}")
    if 0 in shape[1:]:
        raise ShapeError(f"a bottom of shape {shape} has no {names[shape.index(0, 1)]}")


def within_limits(shape: Shape, what: str) -> Shape:
    """Refuses a shape that Caffe could not hold, before anything is allocated for it."""
    if len(shape) > MOST_AXES:
        raise ShapeError(f"{what} would have {len(shape):,} axes; the limit is {MOST_AXES}")
    if min(shape, default=0) < 0:
        raise ShapeError(f"{what} would have a negative size: {shape}")
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise ShapeError(f"{what} would have shape {shape}; the limit is {MOST_ELEMENTS:,} elements")
    return shape
