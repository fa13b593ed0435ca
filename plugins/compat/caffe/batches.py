"""Any number of rows through a net whose batch has a fixed size."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from caffe.blob import Floats


def in_batches(arrays: Mapping[str, ArrayLike], size: int) -> Iterator[dict[str, Floats]]:
    """The last is filled up with zeros."""
    whole = {name: np.asarray(array) for name, array in arrays.items()}
    for start in range(0, min(map(len, whole.values()), default=0), size):
        yield {name: _filled_up(array[start : start + size], size) for name, array in whole.items()}


def copied(views: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: np.atleast_1d(view).copy() for name, view in views.items()}


def joined(batches: Sequence[Mapping[str, Floats]], given: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """As many rows as were `given`."""
    rows = min((np.shape(array)[0] for array in given.values()), default=0)
    return {name: np.concatenate([batch[name] for batch in batches])[:rows] for name in (batches or [{}])[0]}


def _filled_up(rows: Floats, size: int) -> Floats:
    return rows if len(rows) == size else np.pad(rows, [(0, size - len(rows)), *[(0, 0)] * (rows.ndim - 1)])
