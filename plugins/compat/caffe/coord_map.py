"""How positions in one blob of a NetSpec correspond to those in another, for cropping as FCN does.

A map is `(axis, scale, shift)`: position x becomes `scale * x + shift` on each axis after `axis`.
"""

from typing import Any

import numpy as np

from caffe.net_spec import Function, Top, layers

Map = tuple[int | None, Any, Any]

PASS_THROUGH_LAYERS = """AbsVal BatchNorm Bias BNLL Clip Dropout Eltwise ELU Exp Log LRN MVN Power PReLU ReLU Scale
    Sigmoid Split Swish TanH Threshold""".split()  # noqa: SIM905

_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(Exception):
    """A layer, such as InnerProduct, does not keep positions."""


class AxisMismatchException(Exception):
    """Two maps differ on where the spatial axes start."""


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        settings = fn.params.get("crop_param", fn.params)
        return settings.get("axis", 2) - 1, 1, -np.atleast_1d(settings.get("offset", 0))
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"{fn.type_name} does not keep positions")
    settings = fn.params.get("convolution_param", fn.params.get("pooling_param", fn.params))

    def along_axes(name: str, default: int) -> Any:
        prefix = name.removesuffix("_size")
        pair = [settings.get(f"{prefix}_{axis}", default) for axis in "hw"]
        return np.atleast_1d(settings.get(name, pair if len(set(pair)) > 1 else pair[0]))

    first_centre = along_axes("dilation", 1) * (along_axes("kernel_size", 1) - 1) / 2 - along_axes("pad", 0)
    spreading = settings.get("axis", 1), along_axes("stride", 1), first_centre
    return spreading if fn.type_name == "Deconvolution" else inverse(spreading)


def inverse(mapping: Map) -> Map:
    axis, scale, shift = mapping
    return axis, 1 / scale, -shift / scale


def compose(outer: Map, inner: Map) -> Map:
    """`inner`, and then `outer`."""
    axes = {outer[0], inner[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"the spatial axes start after axis {outer[0]} and after axis {inner[0]}")
    return next(iter(axes), None), outer[1] * inner[1], outer[1] * inner[2] + outer[2]


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """By way of a blob that both come from."""
    sources = _maps_to(top_from)
    for ancestor, onward in _maps_to(top_to).items():
        if ancestor in sources:
            return compose(onward, inverse(sources[ancestor]))
    raise RuntimeError("no layers that keep positions connect these tops")


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts the first top to the second, with their positions lined up."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    # Programs and BVLC's tests expect this class of error.
    if np.any(scale != 1):
        raise AssertionError(f"the tops differ in scale, by {scale}")
    if np.any(shift > 0) or np.any(shift != np.round(shift)):
        raise AssertionError(f"the offset would be {-shift}, which is not a whole number of at least 0")
    offsets = [int(-each) for each in np.atleast_1d(shift)]
    cropped: Top = layers.Crop(
        top_from, top_to, crop_param={"axis": (1 if axis is None else axis) + 1, "offset": offsets}
    )
    return cropped


def _maps_to(top: Top) -> dict[Top, Map]:
    """The map to a top from each blob that it comes from, nearest first."""
    found, queue = {top: _IDENTITY}, [top]
    for later in queue:
        try:
            mapping = compose(found[later], coord_map(later.fn))
        except UndefinedMapException:
            continue
        for bottom in later.fn.inputs[: 1 if later.fn.type_name == "Crop" else None]:
            if bottom not in found:
                found[bottom] = mapping
                queue.append(bottom)
    return found
