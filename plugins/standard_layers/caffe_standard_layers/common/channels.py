"""Vectors with one value per channel."""

from torch import Tensor


def along_channels(vector: Tensor, blob: Tensor) -> Tensor:
    """The vector, shaped to line up with the blob's axis 1."""
    return vector.reshape(-1, *(1,) * (blob.ndim - 2))
