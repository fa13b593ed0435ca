"""The first pass: the exact k nearest codes by Hamming distance, equal distances going to the lower row.

Choosing among a million distances costs far more than computing them. So the rows are taken in groups, of which only
the least distance is kept. The k nearest rows lie in the k best groups, since a row elsewhere is beaten by one from
each of them, and only those groups are looked at again. No shape depends on the data, so nothing waits for a device.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from caffe_binary_hash import bits

Scorer = Callable[[Tensor], Tensor]
"""From packed codes to (codes, queries): their distances, less any constant for each query."""

_MOST_QUERIES = 256
_MOST_ROWS = 1 << 20
_FEWEST_QUERIES_FOR_A_PRODUCT = 24
_MOST_PAIRS_WITHOUT_GROUPS = 1 << 16
_SMALLEST_GROUP = 4
_ROW_BITS = 36  # a key is a distance with a row in its low bits, and so sorts by both
_ROW = (1 << _ROW_BITS) - 1


def nearest(codes: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Distances and rows, each (queries, k), nearest first. Both take packed codes; k is at most their number."""
    rows = min(len(codes), _MOST_ROWS)
    if not rows or not len(queries):
        return queries.new_empty(len(queries), k), queries.new_empty(len(queries), k)
    group = _group_size(rows, len(queries), k * codes.shape[1])
    fitting = _block_size(codes) / (rows // group + k * group * codes.shape[1])
    # Up to a point, it is worth leaving the cache to have enough queries for a product.
    batch = int(max(1, min(_MOST_QUERIES, 2 * fitting), min(_MOST_QUERIES // 4, 16 * fitting) if group > 1 else 0))
    keys = queries.new_empty(len(queries), k)
    for first in range(0, len(queries), batch):
        spans = [
            _nearest_keys(codes[start : start + _MOST_ROWS], queries[first : first + batch], k, group).add_(start)
            for start in range(0, len(codes), _MOST_ROWS)
        ]
        keys[first : first + batch] = _least(torch.cat(spans, dim=1), k) if spans[1:] else spans[0]
    return keys >> _ROW_BITS, keys & _ROW


def _group_size(rows: int, queries: int, words_found: int) -> int:
    """Near this size, ranking the groups and looking again at k of them cost the same. 1 if neither would pay."""
    size = 1 << (rows // words_found).bit_length() // 2
    return size if size >= _SMALLEST_GROUP and rows * queries > _MOST_PAIRS_WITHOUT_GROUPS else 1


def _nearest_keys(codes: Tensor, queries: Tensor, k: int, group: int) -> Tensor:
    if group == 1:
        return _least(_keys(bits.differing(codes[None], queries[:, None])), k)
    groups = _least(_keys(_group_minima(codes, queries, group).T), k) & _ROW
    rows = (groups[..., None] * group + torch.arange(group, device=codes.device)).flatten(1)
    candidates = codes.index_select(0, rows.flatten().clamp(max=len(codes) - 1)).unflatten(0, rows.shape)
    keys = rows.add(bits.differing(candidates, queries[:, None]), alpha=1 << _ROW_BITS)
    return _least(keys.masked_fill_(rows >= len(codes), torch.iinfo(keys.dtype).max), min(k, len(codes)))


def _keys(distances: Tensor) -> Tensor:
    """From (queries, rows)."""
    keys = distances.to(torch.int64, memory_format=torch.contiguous_format)
    return torch.add(torch.arange(keys.shape[1], device=keys.device), keys, alpha=1 << _ROW_BITS, out=keys)


def _least(keys: Tensor, k: int) -> Tensor:
    """The first k of each row, sorted. It may reorder `keys`."""
    k = min(k, keys.shape[1])
    if not bits.numpy_serves(keys):
        return keys.topk(k, largest=False).values
    # NumPy selects and sorts with vector instructions, several times as fast.
    keys.numpy().partition(k - 1)
    keys.numpy()[:, :k].sort()
    return keys[:, :k]


def _group_minima(codes: Tensor, queries: Tensor, group: int) -> Tensor:
    """(groups, queries). The last group may be short."""
    by_product = len(queries) >= _FEWEST_QUERIES_FOR_A_PRODUCT and (not codes.is_cpu or _has_int8_products())
    score = _by_product(queries) if by_product else _by_counting(queries)
    values_per_row = max(len(queries), 16 * codes.shape[1]) if by_product else 8 * len(queries)
    groups = max(1, _block_size(codes) // (values_per_row * group))
    # Made beforehand: small results kept between large passing blocks would fragment the heap, by hundreds of MB.
    minima = codes.new_empty(-(-len(codes) // group), len(queries), dtype=torch.int32)
    for block, least in zip(codes.split(groups * group), minima.split(groups), strict=True):
        if short := -len(block) % group:
            block = torch.cat([block, block[-1:].expand(short, -1)])
        least.copy_(score(block).view(len(least), group, -1).amin(1))
    return minima


def _by_counting(queries: Tensor) -> Scorer:
    return lambda codes: bits.differing(codes[None], queries[:, None]).T


def _by_product(queries: Tensor) -> Scorer:
    """A code's 1 adds to the distance where the query has 0, and takes from it where the query has 1."""
    signs = 1 - 2 * bits.unpack(queries)
    if queries.is_cpu:
        columns = signs.T.contiguous()
        return lambda codes: torch._int_mm(bits.unpack(codes), columns)
    exact = torch.float16 if signs.shape[1] <= 2048 else torch.float32  # fp16 holds every integer up to there
    return lambda codes: functional.linear(bits.unpack(codes).to(exact), signs.to(exact))


def _block_size(codes: Tensor) -> int:
    """How many values to work on at once: what a CPU's cache holds, or what keeps a GPU busy."""
    return 1 << 19 if codes.is_cpu else 1 << 25


@cache
def _has_int8_products() -> bool:
    """Without these instructions torch multiplies int8 in a plain loop."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()
