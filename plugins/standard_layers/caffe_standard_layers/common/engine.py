"""The `engine` field of many blocks."""

from typing import Annotated, Literal

from pydantic import Field

Engine = Annotated[
    Literal["DEFAULT", "CAFFE", "CUDNN", "MKL2017", "MKLDNN"],
    Field(description="Caffe's choice of kernel. Accepted, and has no effect."),
]
