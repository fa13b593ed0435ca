"""Search by binary codes, after Lin et al., "Deep Learning of Binary Hash Codes for Fast Image Retrieval" (2015)."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_binary_hash.index import HashIndex

__all__ = ["HashIndex"]


def __getattr__(name: str) -> object:
    """Imports torch only when the index is wanted, and so not for `caffe --help`."""
    if name != "HashIndex":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from caffe_binary_hash.index import HashIndex

    return HashIndex
