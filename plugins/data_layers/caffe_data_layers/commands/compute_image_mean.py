"""`caffe compute_image_mean`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_core import FileError, Place, ShapeError, hookimpl


def compute_image_mean(
    database: Annotated[Path, Argument(help="An LMDB or LevelDB of Datums.", show_default=False)],
    output: Annotated[Path | None, Argument(help="A .binaryproto for the mean image.", show_default=False)] = None,
    backend: Annotated[str, Option(help="Accepted for old scripts; the files decide.", show_default=False)] = "",
) -> None:
    """Print the mean of each channel of a database's images, and save their mean image."""
    import numpy as np

    from caffe_data_layers.databases import datum, reading

    records, place = reading.find_database(database).values(), Place(str(database))
    if output:
        options.refuse_overwriting(output, [database, *database.glob("*")])
    total, count = None, 0
    with terminal.progress() as bar:
        for count, record in enumerate(bar.track(records, description="Reading"), 1):
            image = datum.to_array(datum.parse(record))
            total = np.zeros(image.shape) if total is None else total
            if image.shape != total.shape:
                raise ShapeError(f"record {count:,} has shape {image.shape}, but the first has {total.shape}", place)
            total += image
    if total is None:
        raise FileError("the database is empty", place)
    if output:
        caffe_core.write_binaryproto(output, (total / count).astype(np.float32)[None])
    for channel, plane in enumerate(total):
        terminal.show(f"mean_value channel [{channel}]: {plane.mean() / count:g}")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"compute_image_mean": compute_image_mean}
