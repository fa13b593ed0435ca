"""Writes train_lmdb and test_lmdb into the working directory, from the four files of Fashion-MNIST.

    python make_databases.py [FOLDER]

Debian's package dataset-fashion-mnist puts those files into the default folder.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

from caffe_data_layers.databases import datum
from caffe_data_layers.databases.writing import new_database

FOLDER = Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")


def read(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)


for part, database in (("train", "train_lmdb"), ("t10k", "test_lmdb")):
    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = read(f"{part}-labels-idx1-ubyte.gz", 8).tolist()
    with new_database(Path(database), "lmdb") as put:
        for row, (image, label) in enumerate(zip(images, labels, strict=True)):
            put(b"%08d" % row, datum.from_array(image, label))
