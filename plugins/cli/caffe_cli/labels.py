"""The names of a net's classes."""

from collections.abc import Sequence
from pathlib import Path

from caffe_cli.outputs import classes_of
from caffe_core import FileError, Net, Place, quote, read_text


def read_labels(path: Path) -> list[str]:
    """A class's name on each line."""
    labels = [line.strip() for line in read_text(path).split("\n")]
    for number, label in enumerate(labels, 1):
        if any("\udc80" <= char <= "\udcff" for char in label):
            raise FileError("this line is not UTF-8; save the file as UTF-8", Place(str(path), number))
    return [label for label in labels if label]


def labels_for(net: Net, blobs: Sequence[str], path: Path) -> list[str]:
    """The file's labels, unless they fit none of the blobs. Those of a detector may leave out the background."""
    labels, shapes = read_labels(path), {name: net.blobs[name].shape for name in blobs}
    classes = {name: classes_of(net.graph, name) for name in blobs}
    for name, shape in shapes.items():
        count, background = classes[name] or (None, None)
        if len(labels) == count or (count is None and len(labels) in shape[1:]):
            return labels
        if background is not None and len(labels) + 1 == count:
            return [*labels[:background], "background", *labels[background:]]
    listed = " and ".join(
        f"{quote(name)} has {known[0]:,} classes" if (known := classes[name]) else f"{quote(name)} has shape {shape}"
        for name, shape in shapes.items()
    )
    raise FileError(f"there are {len(labels):,} labels, but {listed}", Place(str(path)))
