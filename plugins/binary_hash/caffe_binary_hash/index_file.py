"""An index on disk: a NumPy .npz, whose checksums show any damage.

header     JSON as bytes: the fields of `Header`
codes      uint8 (rows, ceil(bits / 8)), as `numpy.packbits` gives them
features   float32 (rows, feature_width)
"""

import json
import os
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, PositiveInt

from caffe_core import FileError, ParameterError, Place, StrPath, replacing

FORMAT = "caffe-core hash index"
VERSION = 1


class Header(BaseModel, extra="forbid", strict=True):
    format: str = FORMAT
    version: int = VERSION
    bits: PositiveInt
    rows: NonNegativeInt
    feature_width: NonNegativeInt
    names: list[str]
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Contents:
    header: Header
    codes: NDArray[np.uint8]
    features: NDArray[np.float32]


def write_index(path: StrPath, contents: Contents) -> None:
    try:
        # Not pydantic's writer, which refuses a file name that is not UTF-8.
        header = np.frombuffer(json.dumps(dict(contents.header)).encode(), np.uint8)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"an index's metadata must be fit for JSON: {error}") from error
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=header, codes=contents.codes, features=contents.features)


def read_index(path: StrPath) -> Contents:
    place = Place(os.fspath(path))
    try:
        file = open(path, "rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the index: {getattr(error, 'strerror', error)}", place) from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            return _read_archive(archive)
    except FileError as error:
        raise error.at(place) from None
    except Exception as error:  # zipfile and NumPy answer damage with a dozen kinds of exception
        raise FileError("this is not a hash index, or it is damaged or cut short", place) from error


def _read_archive(archive: zipfile.ZipFile) -> Contents:
    fields = json.loads(_read_array(archive, "header").tobytes())
    if fields["format"] != FORMAT:
        raise ValueError("another format")
    if (version := int(fields["version"])) != VERSION:
        raise FileError(f"the index has format version {version}, but this caffe-binary-hash reads {VERSION}")
    header = Header.model_validate(fields)
    codes, features = _read_array(archive, "codes"), _read_array(archive, "features")
    if (
        (codes.dtype.name, codes.shape) != ("uint8", (header.rows, -(-header.bits // 8)))
        or (features.dtype.str, features.shape) != ("<f4", (header.rows, header.feature_width))
        or len(header.names) not in (0, header.rows)
        or (codes[:, -1] & (1 << -header.bits % 8) - 1).any()
    ):
        raise FileError("the index is damaged: its arrays do not match its header")
    return Contents(header, codes, features)


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        array: NDArray[Any] = npy.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is only tested at the end
            raise ValueError(f"{name} is longer than it says")
    return array
