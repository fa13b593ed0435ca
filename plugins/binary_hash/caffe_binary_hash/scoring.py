"""How good a search's results are, given which of them share the query's label."""

from torch import Tensor


def precision(relevant: Tensor) -> float:
    """The share of relevant results, from booleans (queries, k)."""
    return float(relevant.double().mean())


def mean_average_precision(relevant: Tensor) -> float:
    """The precision down to each relevant result, averaged within a query's k and then over queries.

    A query with no relevant result counts as 0. This is the mAP at k of the papers on hashing.
    """
    so_far = relevant.cumsum(1).double()
    precisions = so_far / so_far.new_ones(relevant.shape[1]).cumsum(0)
    return float(((precisions * relevant).sum(1) / so_far[:, -1].clamp(min=1)).mean())
