"""Codes packed into 64-bit words, and the distances between them.

torch has no operators for bits. NumPy's serve on the CPU, and arithmetic stands in for them on other devices.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

WORD = 64


def pack(codes: Tensor) -> Tensor:
    """Booleans (rows, bits) as int64 (rows, words). A code's bytes are those of `numpy.packbits`, then zeros."""
    if numpy_serves(codes):
        return as_words(torch.from_numpy(np.packbits(codes.numpy(), axis=1)))
    octets = functional.pad(codes, (0, -codes.shape[1] % 8)).unflatten(1, (-1, 8))
    return as_words((octets.byte() << _shifts(codes.device)).sum(2, dtype=torch.uint8))


def as_words(octets: Tensor) -> Tensor:
    rows, width = octets.shape
    words = octets.new_zeros((rows, -(-width // 8)), dtype=torch.int64)
    words.view(torch.uint8)[:, :width] = octets
    return words


def unpack(words: Tensor) -> Tensor:
    """Zeros and ones as int8 (rows, 64 · words)."""
    octets = words.view(torch.uint8)
    if numpy_serves(words):
        return torch.from_numpy(np.unpackbits(octets.numpy(), axis=1)).view(torch.int8)
    return (octets[..., None] >> _shifts(words.device) & 1).flatten(1).view(torch.int8)


def differing(first: Tensor, second: Tensor) -> Tensor:
    """The Hamming distances between packed codes (..., words), whose other axes broadcast."""
    counts = map(_count_differing, first.unbind(-1), second.unbind(-1))
    total = next(counts)
    for count in counts:
        total = total.int().add_(count)
    return total


def _count_differing(first: Tensor, second: Tensor) -> Tensor:
    if numpy_serves(first):
        return torch.from_numpy(np.bitwise_count((first.numpy() ^ second.numpy()).view(np.uint64)))
    x = first ^ second
    x = x - (x >> 1 & 0x5555555555555555)
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333)
    x = x + (x >> 4) & 0x0F0F0F0F0F0F0F0F
    return (x * 0x0101010101010101 >> 56).byte()


def _shifts(device: torch.device) -> Tensor:
    return torch.arange(7, -1, -1, dtype=torch.uint8, device=device)


def numpy_serves(tensor: Tensor) -> bool:
    return tensor.is_cpu
