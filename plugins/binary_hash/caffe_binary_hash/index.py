"""Any number of binary codes, and the search for the nearest."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from caffe_binary_hash import hamming
from caffe_binary_hash.bits import as_words, pack
from caffe_binary_hash.index_file import Contents, Header, read_index, write_index
from caffe_binary_hash.ranking import rank
from caffe_core import Array, InputError, ParameterError, StrPath, find_target

DEFAULT_POOL = 100


class HashIndex:
    """Codes of `bits` bits, held packed on a device, with optional fine features and names. Searches are exact.

    Rows are numbered from 0 in the order in which they were added.
    """

    names: list[str]
    """One for each row, or none at all."""
    metadata: dict[str, Any]
    """Anything that JSON can hold. It is saved with the index."""

    def __init__(self, bits: int, *, device: str | torch.device = "cpu") -> None:
        self.bits, self.device = _positive(bits, "bits"), find_target(device, "fp32").device
        self.names, self.metadata = [], {}
        no_codes = torch.empty(0, self.bits, dtype=torch.bool, device=self.device)
        # Joined when next needed, so that adding row by row is not quadratic.
        self._parts = [(pack(no_codes), torch.empty(0, 0, device=self.device))]
        self._rows = 0

    def __len__(self) -> int:
        return self._rows

    @property
    def feature_width(self) -> int:
        """The number of fine features in a row: 0 if there are none."""
        return self._parts[0][1].shape[1]

    def add(self, codes: Array, features: Array | None = None, names: Iterable[str] | None = None) -> None:
        """Appends booleans (rows, bits). Give features (rows, ...) or names at every call, or at none."""
        packed = self._pack(codes, "codes")
        fine = self._features(features, len(packed), self.feature_width if len(self) else None)
        listed = [names] if isinstance(names, str) else [] if names is None else list(map(str, names))
        is_named = bool(self.names) if len(self) else names is not None
        if len(listed) != len(packed) * is_named:
            needed = f"{len(packed):,} names" if is_named else "none, as its earlier rows have none"
            raise InputError(f"{len(listed):,} names were given, but the index needs {needed}")
        self._parts = self._parts if len(self) else []
        self._parts.append((packed, fine))
        self._rows += len(packed)
        self.names += listed

    def search(
        self, queries: Array, k: int = 10, *, features: Array | None = None, pool: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The distances and rows of the k nearest, each (queries, k), or narrower if the index has fewer rows.

        Equal distances go to the lower row. Distances are Hamming's, unless the queries' `features` are given:
        then the `pool` nearest codes (100, or k if that is more) are ranked by Euclidean distance between features.
        """
        packed, k, (codes, held) = self._pack(queries, "queries"), _positive(k, "k"), self._joined()
        if features is None:
            if pool is not None:
                raise ParameterError("a pool is ranked by features; give those of the queries too")
            return hamming.nearest(codes, packed, min(k, len(self)))
        pool = max(k, DEFAULT_POOL) if pool is None else _positive(pool, "pool")
        if pool < k:
            raise ParameterError(f"a pool of {pool} cannot give the {k} nearest")
        fine = self._features(features, len(packed), self.feature_width if len(self) else None)
        _, pools = hamming.nearest(codes, packed, min(pool, len(self)))
        return rank(held if len(self) else fine[:0], fine, pools, k)

    def save(self, path: StrPath) -> None:
        """If writing fails, an earlier file stays whole."""
        codes, features = self._joined()
        header = Header(
            bits=self.bits, rows=len(self), feature_width=self.feature_width, names=self.names, metadata=self.metadata
        )
        octets = codes.view(torch.uint8)[:, : -(-self.bits // 8)]
        write_index(path, Contents(header, octets.contiguous().cpu().numpy(), features.cpu().numpy()))

    @classmethod
    def load(cls, path: StrPath, *, device: str | torch.device = "cpu") -> Self:
        stored = read_index(path)
        index = cls(stored.header.bits, device=device)
        codes, features = (torch.from_numpy(array).to(index.device) for array in (stored.codes, stored.features))
        index._parts, index._rows = [(as_words(codes), features)], stored.header.rows
        index.names, index.metadata = stored.header.names, stored.header.metadata
        return index

    def __repr__(self) -> str:
        features = f" and {self.feature_width:,} features" if self.feature_width else ""
        return f"<HashIndex: {len(self):,} rows of {self.bits:,} bits{features} on {self.device}>"

    def _joined(self) -> tuple[Tensor, Tensor]:
        if len(self._parts) > 1:
            codes, features = zip(*self._parts, strict=True)
            self._parts = [(torch.cat(codes), torch.cat(features))]
        return self._parts[0]

    def _pack(self, array: Array, what: str) -> Tensor:
        codes = _as_tensor(array, what)
        if codes.ndim != 2 or codes.shape[1] != self.bits:
            raise InputError(
                f"the index holds codes of {self.bits} bits, so {what} must have shape (rows, {self.bits}), "
                f"not {tuple(codes.shape)}"
            )
        if codes.dtype != torch.bool and ((codes != 0) & (codes != 1)).any():
            raise InputError(f"{what} must be booleans, or zeros and ones; apply a threshold first, as in `code > 0.5`")
        return pack(codes.bool()).to(self.device)

    def _features(self, array: Array | None, rows: int, width: int | None) -> Tensor:
        given = torch.empty(rows, 0) if array is None else _as_tensor(array, "features")
        if given.shape[:1] != (rows,):
            raise InputError(f"features must have a row for each of {rows:,} codes, not shape {tuple(given.shape)}")
        features = given.to(self.device, torch.float32, copy=True).reshape(rows, math.prod(given.shape[1:]))
        if width not in (None, features.shape[1]):
            raise InputError(f"the index has {width:,} features a row, but {features.shape[1]:,} were given")
        if features.numel() and not torch.stack(features.aminmax()).isfinite().all():
            raise InputError("features must be finite, but these hold a NaN or an infinity")
        return features


def _as_tensor(array: Array, what: str) -> Tensor:
    """In its own type: as floats, a million codes would take four times the memory."""
    try:
        return array.detach() if isinstance(array, Tensor) else torch.from_numpy(np.require(array, None, ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error


def _positive(number: int, name: str) -> int:
    if not isinstance(number, numbers.Integral) or number < 1:
        raise ParameterError(f"{name} must be a whole number from 1 up, not {number!r}")
    return int(number)
