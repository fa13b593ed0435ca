"""What is traced in place of a layer's `forward`, where that has no ONNX form or a needlessly slow one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from caffe_core import ChannelAffine, Layer, Params, Tops
from caffe_export.detections import detection_output

Form = Callable[..., Tops]
"""Takes the layer, and then what its `forward` takes."""


def form_of(layer: Layer[Params]) -> Form | None:
    """The layer's own `onnx_form` method, or else ours for the class that defines its `forward`."""
    for owner in type(layer).__mro__:
        if "onnx_form" in vars(owner):
            own: Form = vars(owner)["onnx_form"]
            return own
        if "forward" in vars(owner):
            return _FORMS.get(f"{owner.__module__.partition('.')[0]}.{owner.__name__}")
    return None


def affine_form(layer: Layer[Params], rank: int, weights: Sequence[Tensor]) -> Form | None:
    """For a layer that scales and shifts each channel: BatchNormalization, which runtimes fold into a convolution."""
    trait = layer.trait(rank, *weights) if layer.context.bottoms == 1 and rank > 1 and not layer.stateful else None
    if not isinstance(trait, ChannelAffine):
        return None
    scale, shift = (each.clone() for each in torch.broadcast_tensors(*map(torch.as_tensor, (trait.scale, trait.shift))))
    if scale.numel() == 1:
        return None
    operands = [scale, shift, torch.zeros_like(scale), torch.ones_like(scale)]
    return lambda _layer, bottom, *_weights: _like(bottom, "BatchNormalization", operands, {"epsilon": 1e-12})


def _like(bottom: Tensor, operator: str, operands: Sequence[Tensor], settings: dict[str, Any]) -> Tensor:
    return torch.onnx.ops.symbolic(operator, [bottom, *operands], settings, dtype=bottom.dtype, shape=bottom.shape)


def _lrn(layer: Any, bottom: Tensor) -> Tops:
    params = layer.params
    if params.norm_region == "WITHIN_CHANNEL" or min(params.alpha, params.beta) <= 0:
        return _forward(layer, bottom)
    settings = {"size": params.local_size, "alpha": float(params.alpha), "beta": params.beta, "bias": float(params.k)}
    return _like(bottom, "LRN", [], settings)


def _pooling(layer: Any, bottom: Tensor) -> Tops:
    if layer.params.global_pooling and layer.context.tops == 1 and layer.params.pool == "MAX":
        return bottom.amax((2, 3), keepdim=True)  # a kernel's size cannot vary
    return _forward(layer, bottom)


def _forward(layer: Any, *inputs: Tensor) -> Tops:
    tops: Tops = super(type(layer), layer).forward(*inputs)
    return tops


_FORMS: dict[str, Form] = {
    "caffe_detection.DetectionOutput": detection_output,
    "caffe_standard_layers.LRN": _lrn,
    "caffe_standard_layers.Pooling": _pooling,
}
