"""The pydantic bases of every block in a prototxt."""

import re
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt


class Params(BaseModel):
    """One block of a prototxt, with a field for each key.

    A repeated field is a list, a nested block another `Params`, and an enum a `Literal` of its names in
    Caffe's order. Where Caffe asks whether a field was set, its default is `None`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    block: ClassVar[str] = ""
    """The block's key in a layer: `inner_product_param` for `InnerProductParams`, unless the class says
    otherwise. A subclass of another block keeps that block's key."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: object) -> None:
        if not cls.block and cls.__name__.endswith("Params"):
            words = re.findall(r"[A-Z][a-z]+\d*|[A-Z\d]+(?![a-z])", cls.__name__.removesuffix("Params"))
            cls.block = "_".join([*words, "param"]).lower()


class Blocks(Params):
    """The parameters of a layer that reads several blocks, or none: each field is a key of the layer."""


@dataclass(frozen=True)
class NumberedFrom:
    """Marks an enum whose first name does not stand for 0: `Annotated[Literal[...], NumberedFrom(1)]`."""

    first: int


class BlobShape(Params):
    """A `shape { dim: ... }` block."""

    dim: list[NonNegativeInt] = Field([], description="The size of each axis.")
