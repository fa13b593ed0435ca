"""Nets written as Python: `n.conv = L.Convolution(n.data, kernel_size=3)`, and then `str(n.to_proto())`."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from caffe import settings
from caffe.proto import caffe_pb2


class Top:
    """The `n`-th top of a layer."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Any:
        """The net that computes this top."""
        return to_proto(self)


class Function:
    """A layer, with the tops that it reads. Programs use its attributes under these names."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(params)
        for index, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(bottom)})")
        self.ntop, self.in_place = self.params.pop("ntop", 1), self.params.pop("in_place", False)
        self.tops = tuple(Top(self, index) for index in range(self.ntop))


class NetSpec:
    """An attribute, or an item, names a top and its layer."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("tops", ()):
            raise AttributeError(f"the net has no top named {name!r}")
        return self.tops[name]

    __setattr__, __delattr__ = __setitem__, __delitem__

    def keys(self) -> list[str]:
        return list(self.tops)

    def to_proto(self) -> Any:
        return _net_of(self.tops.values(), {top: name for name, top in self.tops.items()})


def to_proto(*tops: Top) -> Any:
    """The net that computes these tops, with names such as `Convolution1`."""
    return _net_of(tops, {})


def assign_proto(proto: Any, name: str, value: Any) -> None:
    """Sets a field. A dict fills a message, and one value a repeated field."""
    present = getattr(proto, name)
    if hasattr(present, "extend"):
        for item in value if isinstance(value, list | tuple | range | np.ndarray) else [value]:
            if isinstance(item, Mapping):
                _assign_all(present.add(), item)
            else:
                present.append(item)
    elif isinstance(value, Mapping):
        _assign_all(present, value)
    else:
        setattr(proto, name, value)


def _assign_all(proto: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        assign_proto(proto, name, value)


def _net_of(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> Any:
    net, counts = caffe_pb2.NetParameter(), Counter[str]()

    def name_of(thing: Top | Function, type_name: str) -> str:
        if thing not in names:
            counts[type_name] += 1
            names[thing] = f"{type_name}{counts[type_name]}"
        return names[thing]

    blobs: dict[Top, str] = {}
    for fn in in_order(ends):
        layer = net.layer.add(type=fn.type_name, bottom=[blobs[bottom] for bottom in fn.inputs])
        layer.top.extend(layer.bottom if fn.in_place else [name_of(top, fn.type_name) for top in fn.tops])
        blobs.update(zip(fn.tops, layer.top, strict=False))
        layer.name = name_of(fn.tops[0] if fn.tops else fn, fn.type_name)
        for key, value in fn.params.items():
            block = _block_of(fn.type_name)
            in_block = block and not key.endswith("param") and key in getattr(layer, block).DESCRIPTOR.fields_by_name
            assign_proto(getattr(layer, block) if in_block else layer, key, value)
    return net


def in_order(ends: Iterable[Top | Function]) -> list[Function]:
    """Every layer that these need, each after those that it reads. Nets can be too deep to recurse."""
    done: dict[Function, None] = {}
    waiting = [end.fn if isinstance(end, Top) else end for end in ends][::-1]
    while waiting:
        if needed := [bottom.fn for bottom in waiting[-1].inputs if bottom.fn not in done]:
            waiting.append(needed[0])
        else:
            done[waiting.pop()] = None
    return list(done)


@cache
def _block_of(type_name: str) -> str:
    """The field of a layer that a type's keywords go to: the one named for the type, or else the one that it reads."""
    fields = caffe_pb2.LayerParameter.DESCRIPTOR.fields_by_name
    blocks = {name: field.message_type.name for name, field in fields.items() if field.message_type}
    named = (name for name, message in blocks.items() if message == f"{type_name}Parameter")
    read = (name for layer in settings.registry().candidates(type_name).classes for name in layer.blocks())
    return next(named, "") or next((name for name in read if name in blocks), "")


def _add_layer(type_name: str, /, *bottoms: Top, **params: Any) -> Any:
    fn = Function(type_name, bottoms, params)
    return fn.tops[0] if fn.ntop == 1 else fn.tops or fn


class Layers:
    """`layers.Type(*bottoms, **settings)` gives the layer's top, or its tops, or with `ntop=0` the layer."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)
        return partial(_add_layer, type_name)


class Parameters:
    """`params.Pooling.MAX` is `caffe_pb2.PoolingParameter.MAX`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2, f"{name}Parameter")


layers, params = Layers(), Parameters()
