"""What Exp and Log share."""

import math

from pydantic import Field, field_validator

from caffe_core import Params


class ExponentParams(Params):
    block = "exponent_param"

    base: float = Field(-1, description="A positive number, or -1 for e.")
    scale: float = Field(1, description="Multiplies x.")
    shift: float = Field(0, description="Added to the scaled x.")

    @field_validator("base")
    @classmethod
    def _has_a_logarithm(cls, base: float) -> float:
        if base != -1 and not 0 < base < math.inf:
            raise ValueError("must be above 0, or -1 for e")
        return base

    @property
    def log_base(self) -> float:
        return 1.0 if self.base == -1 else math.log(self.base)
