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


def nearest(codes: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Distances and rows, each (queries, k), nearest first. Both take packed codes; k is at most their number."""
    rows = min(len(codes), _MOST_ROWS)
    if not rows or not len(queries):
        return queries.new_empty(len(queries), k), queries.new_empty(len(queries), k)
    # Near this size, ranking the groups and looking again at k of them cost the same.
    group = 1 << (rows // k).bit_length() // 2
    values_per_query = rows // group + k * group * codes.shape[1]
    batch = max(1, min(_MOST_QUERIES, 2 * _block_size(codes) // values_per_query))
    keys = queries.new_empty(len(queries), k)
    for some, their_keys in zip(queries.split(batch), keys.split(batch), strict=True):
        their_keys.copy_(_nearest_keys(codes, some, k, group))
    return keys // len(codes), keys % len(codes)


def _nearest_keys(codes: Tensor, queries: Tensor, k: int, group: int) -> Tensor:
    """A key is `distance * len(codes) + row`, which sorts by both."""
    best = queries.new_empty(len(queries), 0)
    for start in range(0, len(codes), _MOST_ROWS):
        span = codes[start : start + _MOST_ROWS]
        minima = _group_minima(span, queries, group).T.to(torch.int64, memory_format=torch.contiguous_format)
        count = minima.shape[1]
        groups = _least(minima.mul_(count).add_(torch.arange(count, device=codes.device)), k) % count
        rows = (groups[..., None] * group + torch.arange(start, start + group, device=codes.device)).flatten(1)
        candidates = codes.index_select(0, rows.flatten().clamp(max=len(codes) - 1)).unflatten(0, rows.shape)
        keys = rows.add(bits.differing(candidates, queries[:, None]), alpha=len(codes))
        keys.masked_fill_(rows >= len(codes), torch.iinfo(keys.dtype).max)
        best = _least(torch.cat([best, keys], dim=1), k)
    return best


def _least(keys: Tensor, k: int) -> Tensor:
    return keys.topk(min(k, keys.shape[1]), largest=False).values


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
