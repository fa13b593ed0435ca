"""Which axes of a net's inputs may vary, and the sizes at which to try them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product

from caffe_core import Graph, Shape, ShapeError, shapes_for

Shapes = Mapping[str, Shape]
Axes = Mapping[str, Mapping[int, str]]
"""For each input, the axes that vary, each with its word: batch, height or width."""

# Many nets take only multiples of their stride. Odd sizes, where they fit, expose frozen rounding.
_ROUND_STEPS = [{"batch": 1, "height": rows, "width": 2 * rows} for rows in (32, 64, 128)]
_ODD_STEPS = [{"batch": 2, "height": rows, "width": columns} for rows, columns in ((37, 19), (1, 2), (2, 1))]
_MOST_LAYOUTS = 64


@dataclass(frozen=True)
class Sizes:
    axes: Axes
    trials: list[Shapes]
    """The usual shapes, then others. In the last no varying axis has size 1, which torch would freeze."""


def from_freest(graph: Graph, usual: Shapes) -> Iterator[Sizes]:
    """With the batch and the image size free, with one of them, and with neither, as far as the layers allow."""
    images = {
        name: {len(shape) - 2: "height", len(shape) - 1: "width"} for name, shape in usual.items() if len(shape) >= 4
    }
    batches = (axes for axes in _batch_layouts(usual) if _first_allowed(graph, usual, axes, _ROUND_STEPS[:1]))
    for batch, image in product([*islice(batches, 2), {}], [images, {}] if images else [{}]):
        axes = {name: {**batch.get(name, {}), **image.get(name, {})} for name in usual}
        if not batch and not image:
            yield Sizes(axes, [usual])
        elif larger := _first_allowed(graph, usual, axes, _ROUND_STEPS):
            odd = _first_allowed(graph, usual, axes, _ODD_STEPS)
            yield Sizes(axes, [usual, odd, larger] if odd else [usual, larger])


def _batch_layouts(usual: Shapes) -> Iterator[Axes]:
    """The batch is axis 0. But a sequence, which never comes without a second input, has it after the steps."""
    names = [name for name, shape in usual.items() if shape]
    choices = [(0, 1) if len(names) > 1 and len(usual[name]) > 1 else (0,) for name in names]
    for chosen in islice(product(*choices), _MOST_LAYOUTS if names else 0):
        if not any(chosen) or len({usual[name][axis] for name, axis in zip(names, chosen, strict=True)}) == 1:
            yield {name: {axis: "batch"} for name, axis in zip(names, chosen, strict=True)}


def _first_allowed(graph: Graph, usual: Shapes, axes: Axes, steps: Iterable[Mapping[str, int]]) -> Shapes | None:
    for step in steps:
        grown = {
            name: tuple(size + step.get(axes.get(name, {}).get(axis, ""), 0) for axis, size in enumerate(shape))
            for name, shape in usual.items()
        }
        try:
            shapes_for(graph, grown)
        except ShapeError:
            continue
        return grown
    return None
