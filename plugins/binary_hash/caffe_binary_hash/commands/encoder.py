"""From images to their codes and features."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from caffe_binary_hash.commands.recipe import Recipe
from caffe_cli import terminal
from caffe_cli.batches import Batches, Result, is_array
from caffe_cli.preprocessing import Preprocessing
from caffe_core import CaffeError, InputError, Net, Place, quote, quote_all


@dataclass(frozen=True)
class Encoded:
    name: str
    code: Tensor
    """Booleans (1, bits)."""
    features: Tensor | None


class Encoder:
    def __init__(self, net: Net, recipe: Recipe, mean: str | None, batch_size: int) -> None:
        if len(net.inputs) != 1:
            inputs = f"has the inputs {quote_all(net.inputs)}" if net.inputs else "has no Input layer"
            raise InputError(f"the net {inputs}; use a deploy.prototxt that takes only images", net.graph.place)
        blobs = [recipe.code] if recipe.features is None else [recipe.code, recipe.features]
        self.sizes = [math.prod(net.blobs[name].shape[1:]) for name in blobs]
        self.failures = 0
        self._recipe, self._mean, self._batches = recipe, mean, Batches(net, blobs, batch_size)

    def encode(self, paths: Sequence[Path], activity: str) -> Iterator[Encoded]:
        """Shows its progress. A file that gives no code is reported and counted, and the rest go on."""
        recipe, preprocessing = self._recipe, None
        if not all(map(is_array, paths)):
            steps = (self._mean, recipe.scale, recipe.channel_order, recipe.resize, recipe.crop)
            preprocessing = Preprocessing.from_options(self._batches.declared, *steps)
            terminal.say(f"Preprocessing: {preprocessing}")
        if any(map(is_array, paths)):
            terminal.say("Preprocessing of arrays: none")
        positions = {path: position for position, path in enumerate(paths, 1)}
        with terminal.progress() as progress:
            task = progress.add_task(activity, total=len(paths))
            for result in self._batches.run(paths, preprocessing):
                if isinstance(result, Result):
                    progress.update(task, completed=positions[result.path])
                outcome = self._encoded(result) if isinstance(result, Result) else result
                if isinstance(outcome, CaffeError):
                    self.failures += 1
                    terminal.report(outcome)
                else:
                    yield outcome

    def _encoded(self, result: Result) -> Encoded | CaffeError:
        recipe = self._recipe
        for name, size in zip((recipe.code, recipe.features or ""), self.sizes, strict=False):
            blob = result.blobs[name]
            if blob.numel() != size:
                fact = f"blob {quote(name)} has {blob.numel():,} values for this input, where others have {size:,}"
                return InputError(fact, Place(result.name))
            if not blob.isfinite().all():
                return InputError(f"blob {quote(name)} holds a NaN or an infinity", Place(result.name))
        features = None if recipe.features is None else result.blobs[recipe.features].reshape(1, -1)
        return Encoded(result.name, result.blobs[recipe.code].reshape(1, -1) > recipe.threshold, features)
