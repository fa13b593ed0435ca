"""The contract between a layer and the net."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args, get_origin

import torch
from torch import Tensor

from caffe_core import fillers
from caffe_core.errors import Place
from caffe_core.fillers import Fill, Filler
from caffe_core.params import Blocks, Params
from caffe_core.shapes import Shape
from caffe_core.traits import Trait

Phase = Literal["train", "test", "run"]
Tops = Tensor | Sequence[Tensor]
P = TypeVar("P", bound=Params, covariant=True)


def between(least: int, most: int) -> range:
    """For a layer that takes from `least` to `most` bottoms or tops."""
    return range(least, most + 1)


def at_least(least: int) -> range:
    """For a layer that takes `least` bottoms or tops, or more."""
    return range(least, sys.maxsize)


@dataclass(frozen=True)
class Context:
    """What a layer knows of the net around it."""

    phase: Phase = "test"
    bottoms: int = 1
    tops: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    place: Place = field(default_factory=Place)
    find_filler: Callable[[str], Fill] = fillers.BUILT_IN.__getitem__
    top_names: tuple[str, ...] = ()

    @property
    def training(self) -> bool:
        return self.phase == "train"


@dataclass(frozen=True)
class Weight:
    """A blob that a layer asks the net to hold for it."""

    shape: Shape
    filler: Filler | None = None
    default: float = 0.0
    """The first value of every element, if there is no filler."""
    learned: bool = True
    """False for statistics and caches: they get no gradient, and a stateful layer may write to them."""


class Layer(Generic[P]):
    """A layer type: its parameters, its arity, its weights, a shape function and a `forward`.

    Subclass `Layer[MyParams]`, or plain `Layer` if there are no parameters, and name the class as the
    prototxt names the type. Autograd supplies the backward pass and torch the devices.
    """

    type_name: ClassVar[str]
    """The `type` in a prototxt: the class's name, unless the class says otherwise."""
    params_type: ClassVar[type[Params]] = Blocks
    """The model of the parameters: the argument of `Layer[...]`, unless the class says otherwise."""
    bottoms: ClassVar[int | range] = 1
    tops: ClassVar[int | range] = 1

    stateful: bool = False
    """`forward` rebinds attributes of the layer, writes to unlearned weights, or reads or writes files."""
    state_is_in_weights: bool = False
    """A stateful layer's only effect is on its weights, through torch, so a CUDA graph may stand in for it."""
    random: bool = False
    """`forward` draws from torch's generator."""
    mixes_items: bool = False
    """An item's result depends on the rest of its batch, so tools must not batch unrelated items."""
    itemwise: bool = False
    """Some items of each bottom, along axis 0, give those items of each top, so a large batch may be run in slices."""
    data_dependent: bool = False
    """The tops' shapes depend on the data. `reshape` then gives typical ones."""
    accepts_half: bool = False
    """`forward` loses nothing that matters on 16-bit floats. Other layers are always given fp32."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.type_name = vars(cls).get("type_name", cls.__name__)
        for base in vars(cls).get("__orig_bases__", ()):
            if issubclass(get_origin(base) or base, Layer):
                for argument in get_args(base):
                    if isinstance(argument, type) and issubclass(argument, Params) and "params_type" not in vars(cls):
                        cls.params_type = argument
        # What the base class promised about its own forward need not hold for a new one.
        if "forward" in vars(cls) and "trait" not in vars(cls):
            cls.trait = Layer.trait  # type: ignore[method-assign]
        if "forward" in vars(cls):
            cls.state_is_in_weights = vars(cls).get("state_is_in_weights", False)
            cls.itemwise = vars(cls).get("itemwise", False)

    def __init__(self, params: P | None = None, context: Context | None = None) -> None:
        self.params: P = self.params_type() if params is None else params  # type: ignore[assignment]
        self.context = context or Context()
        self.setup()

    def setup(self) -> None:
        """Runs once, with `params` and `context` in place: check them together, and set the flags above."""

    def weights(self, *bottoms: Any, **_: Any) -> Sequence[Weight]:
        """The blobs that bottoms of these shapes call for, in Caffe's order.

        It is asked again at each new input size, and the net refuses a size that needs other shapes.
        """
        return ()

    def reshape(self, *bottoms: Any, **_: Any) -> Shape | list[Shape]:
        """The top's shape, or a list for several, from the bottoms' shapes. Raises `ShapeError`.

        By default `forward` is tried on zeros, which is slow and lets torch broadcast mistakes away.
        """
        shapes = [*bottoms, *(weight.shape for weight in self.weights(*bottoms))]
        tops = copy.copy(self).forward(*(torch.zeros(shape, device=self.context.device) for shape in shapes))
        return [tuple(top.shape) for top in as_tuple(tops)]

    def forward(self, *inputs: Any, **_: Any) -> Tops:
        """The top, or a sequence for several, from the bottoms followed by the weights.

        It must not change a bottom, and may be given any memory layout: use `reshape`, not `view`.
        """
        raise NotImplementedError(f"{self.type_name} does not define forward")

    def trait(self, rank: int, *weights: Any, **_: Any) -> Trait | None:
        """The simple operation that `forward` equals, if any, on a first bottom with `rank` axes."""
        return None

    def multiply_adds(self, *bottoms: Any, **_: Any) -> int:
        """The work in the layer's matrix products, for bottoms of these shapes."""
        return 0

    def get_state(self) -> dict[str, Tensor | int | float]:
        """What a stateful layer carries from call to call, other than weights, for a snapshot or another net."""
        return {}

    def set_state(self, state: Mapping[str, Tensor | int | float]) -> None:
        """Carries on from what `get_state` gave. Its tensors may be on another device."""

    @classmethod
    def is_loss(cls) -> bool:
        """Whether the first top has loss weight 1 by default, and may go unnamed."""
        return cls.type_name.endswith("Loss")

    @classmethod
    def blocks(cls) -> dict[str, Any]:
        """The keys of a prototxt's layer that this type reads, each with its annotation."""
        if issubclass(cls.params_type, Blocks):
            return {name: info.annotation for name, info in cls.params_type.model_fields.items()}
        return {cls.params_type.block: cls.params_type}


LayerClass = type[Layer[Params]]


class Elementwise(Layer[P]):
    """A layer whose top has the shape of its first bottom."""

    def reshape(self, *bottoms: Any, **_: Any) -> Shape:
        top: Shape = bottoms[0]
        return top


def as_tuple(tops: Tops) -> tuple[Tensor, ...]:
    return (tops,) if isinstance(tops, Tensor) else tuple(tops)
