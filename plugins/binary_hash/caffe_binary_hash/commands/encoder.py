"""From a net's results to codes and features."""

import math
from dataclasses import dataclass

from torch import Tensor

from caffe_binary_hash.commands.recipe import Recipe
from caffe_cli.batches import Result
from caffe_core import InputError, Net, Place, quote, quote_all


@dataclass(frozen=True)
class Encoded:
    name: str
    code: Tensor
    """Booleans (1, bits)."""
    features: Tensor | None


class Encoder:
    def __init__(self, net: Net, recipe: Recipe) -> None:
        if len(net.inputs) != 1:
            inputs = f"has the inputs {quote_all(net.inputs)}" if net.inputs else "has no Input layer"
            raise InputError(f"the net {inputs}; use a deploy.prototxt that takes only images", net.graph.place)
        self.blobs = [recipe.code] if recipe.features is None else [recipe.code, recipe.features]
        self._recipe, self._sizes = recipe, {name: math.prod(net.blobs[name].shape[1:]) for name in self.blobs}
        self.bits = self._sizes[recipe.code]

    def encode(self, result: Result) -> Encoded:
        for name, size in self._sizes.items():
            blob = result.blobs[name]
            if blob.numel() != size:
                fact = f"blob {quote(name)} has {blob.numel():,} values for this input, where others have {size:,}"
                raise InputError(fact, Place(result.name))
            if not blob.isfinite().all():
                raise InputError(f"blob {quote(name)} holds a NaN or an infinity", Place(result.name))
        recipe = self._recipe
        features = None if recipe.features is None else result.blobs[recipe.features].reshape(1, -1)
        return Encoded(result.name, result.blobs[recipe.code].reshape(1, -1) > recipe.threshold, features)
