"""Gives each of a layer's weights a value: a new one, or that of an earlier weight of the same `param` name."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from caffe_core.errors import ParameterError, WiringError, quote
from caffe_core.fillers import Fill, Filler
from caffe_core.formats.binaryproto import OLD_SIZES
from caffe_core.formats.definition import InlineBlob, LayerDefinition, ParamSpec
from caffe_core.formats.stored import Floats, StoredBlob
from caffe_core.layer import Weight
from caffe_core.net.graph import Value, WeightSpec, WeightUse
from caffe_core.net.loading import fit
from caffe_core.registry.registry import Registry
from caffe_core.shapes import within_limits

_NO_PARAM = ParamSpec()


class Sharing:
    """The weights of a net, as its layers declare them in order."""

    def __init__(self, registry: Registry) -> None:
        self.specs: dict[Value, WeightSpec] = {}
        self._registry = registry
        self._named: dict[str, Value] = {}
        self._multipliers: dict[tuple[Value, str], float] = {}
        self._lines: dict[str, int | None] = {}

    def declare(self, layer: LayerDefinition, weights: Sequence[Weight]) -> tuple[WeightUse, ...]:
        fields = layer.fields
        if len(fields.param) > len(weights):
            raise ParameterError(f"has {len(fields.param)} param blocks for {len(weights)} weights; remove the extra")
        if fields.blobs and len(fields.blobs) != len(weights):
            raise ParameterError(f"has {len(fields.blobs)} blobs blocks for {len(weights)} weights")
        if weights and fields.name in self._lines:
            raise WiringError(
                f"the layer on line {self._lines[fields.name]} has the same name, and both have weights, "
                "which files store by name; rename one"
            )
        uses = []
        for index, weight in enumerate(weights):
            self._lines[fields.name] = layer.place.line
            param = fields.param[index] if index < len(fields.param) else _NO_PARAM
            shape = within_limits(tuple(weight.shape), f"weight {index}")
            if value := self._named.get(param.name):
                self._check_shared_shape(self.specs[value], weight, param)
            else:
                value = Value(f"{fields.name}[{index}]")
                self.specs[value] = self._specify(layer, weights, index, param)
                if param.name:
                    self._named[param.name] = value
            if fields.blobs:
                self.specs[value] = _with_inline_values(self.specs[value], fields.blobs[index], weight)
            self._merge_multipliers(value, param)
            uses.append(WeightUse(value, shape, frozen=param.lr_mult == 0 or fields.freeze_learning))
        return tuple(uses)

    def _specify(self, layer: LayerDefinition, weights: Sequence[Weight], index: int, param: ParamSpec) -> WeightSpec:
        weight = weights[index]
        filler = weight.filler or _constant(weight.default)
        upsamples = weights[0].filler is not None and weights[0].filler.type == "bilinear"
        # The zero bias of a layer whose kernel is spelt out need not be spelt out too.
        spelt_out = param.lr_mult == 0 and (weight.filler is not None or index > 0)
        fixed = filler.type == "bilinear" or (filler.type == "constant" and (spelt_out or upsamples))
        rate = float(weight.learned and not layer.fields.freeze_learning)
        fill = self._registry.filler(filler.type)
        return WeightSpec(tuple(weight.shape), layer.place, filler, fill, weight.learned, fixed, rate, rate)

    def _check_shared_shape(self, owner: WeightSpec, weight: Weight, param: ParamSpec) -> None:
        permissive = param.share_mode == "PERMISSIVE"
        same_count = math.prod(owner.shape) == math.prod(weight.shape)
        if owner.shape != tuple(weight.shape) and not (permissive and same_count):
            raise WiringError(
                f"shares {quote(param.name)} with layer {quote(owner.place.layer or '')} (line {owner.place.line}), "
                f"where it has shape {owner.shape}, but needs shape {tuple(weight.shape)}"
                + ("; share_mode: PERMISSIVE would allow that" if same_count else "")
            )

    def _merge_multipliers(self, value: Value, param: ParamSpec) -> None:
        spec = self.specs[value]
        for name, multiplier in (("lr_mult", param.lr_mult), ("decay_mult", param.decay_mult)):
            if multiplier is not None and self._multipliers.setdefault((value, name), multiplier) != multiplier:
                raise WiringError(
                    f"gives the shared weight {quote(param.name)} {name} {multiplier:g}, "
                    f"but an earlier layer gives it {self._multipliers[value, name]:g}; make them equal"
                )
        if spec.learned and spec.lr_mult + spec.decay_mult:
            self.specs[value] = replace(
                spec,
                lr_mult=self._multipliers.get((value, "lr_mult"), 1.0),
                decay_mult=self._multipliers.get((value, "decay_mult"), 1.0),
            )


@cache
def _constant(value: float) -> Filler:
    return Filler(value=value)


def _with_inline_values(spec: WeightSpec, blob: InlineBlob, weight: Weight) -> WeightSpec:
    old_sizes = [getattr(blob, size) for size in OLD_SIZES]
    if any(size is not None for size in old_sizes):
        shape = tuple(size or 0 for size in old_sizes)
    else:
        shape = tuple(blob.shape.dim if blob.shape else ())
    values = fit(StoredBlob(shape, np.array(blob.double_data or blob.data, np.float32)), tuple(weight.shape), "blobs")
    fill: Fill = partial(_copy_in, values)
    return replace(spec, fill=fill, fixed=True)


def _copy_in(values: Floats, blob: torch.Tensor, _: Filler) -> None:
    blob.copy_(torch.from_numpy(values).reshape(blob.shape))
