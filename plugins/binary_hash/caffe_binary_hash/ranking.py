"""The second pass: a pool of rows, ranked by the distance between finer features."""

import torch
from torch import Tensor

_BLOCK = 1 << 20


def rank(features: Tensor, queries: Tensor, pools: Tensor, k: int, norm: int = 2) -> tuple[Tensor, Tensor]:
    """The k nearest in each query's pool of rows: distances and rows, equal distances going to the lower row.

    `norm` 2 is the Euclidean distance, and 1 between zeros and ones is Hamming's.
    """
    pools = pools.sort().values
    block = _BLOCK if features.is_cpu else 32 * _BLOCK
    batch = max(1, block // max(1, pools.shape[1] * features.shape[1]))
    distances = queries.new_empty(pools.shape)
    for rows, some, theirs in zip(pools.split(batch), queries.split(batch), distances.split(batch), strict=True):
        # By differences: the quicker way through a product loses the small distances, which are those that matter.
        pooled = features.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        torch.linalg.vector_norm(pooled.sub_(some[:, None]), norm, dim=2, out=theirs)
    ranked, order = distances.sort(stable=True)
    return ranked[:, :k], pools.gather(1, order[:, :k])
