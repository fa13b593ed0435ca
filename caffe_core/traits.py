"""Simple operations that a layer may declare itself equal to, so that passes can fuse it unseen."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor


@dataclass(frozen=True)
class Identity:
    """Every top is the bottom in its position, or the only bottom."""


@dataclass(frozen=True)
class ChannelAffine:
    """The top is `scale * bottom + shift`. Each is a number, or a vector that lines up with axis 1."""

    scale: Tensor | float = 1.0
    shift: Tensor | float = 0.0

    def then(self, later: "ChannelAffine") -> "ChannelAffine":
        return ChannelAffine(self.scale * later.scale, self.shift * later.scale + later.shift)


@dataclass(frozen=True)
class Activation:
    """The top is `torch.nn.functional.<name>(bottom, *arguments)`."""

    name: Literal["relu", "leaky_relu", "hardtanh", "sigmoid", "tanh", "silu"]
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Sum:
    """The top is the sum of two bottoms of one shape."""


@dataclass(frozen=True)
class Selection:
    """Each value of a top is one of the bottoms', picked by position or by order, so `forward` works on bytes too."""


Trait = Identity | ChannelAffine | Activation | Sum | Selection
