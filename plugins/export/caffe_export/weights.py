"""A weights file as safetensors. This needs no prototxt and no layer package."""

import os

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from caffe_core import CaffeError, Place, StrPath, WeightsError, read_weights, replacing


def to_safetensors(weights: StrPath, path: StrPath) -> dict[str, tuple[int, ...]]:
    """Writes blob `i` of each layer under the key `layer.i`, as it is stored. Returns each key's shape."""
    arrays: dict[str, NDArray[np.float32]] = {}
    for layer in read_weights(weights):
        name = layer.name.encode(errors="replace").decode()
        try:
            arrays |= {f"{name}.{index}": blob.array() for index, blob in enumerate(layer.blobs) if blob}
        except CaffeError as error:
            raise error.at(Place(os.fspath(weights), layer=layer.name)) from None
    if not arrays:
        raise WeightsError("the file holds no layer with weights", Place(os.fspath(weights)))
    with replacing(path) as temporary:
        temporary.write_bytes(save(arrays))
    return {key: array.shape for key, array in arrays.items()}
