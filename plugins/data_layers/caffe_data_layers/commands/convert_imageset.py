"""`caffe convert_imageset`."""

import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from caffe_cli import terminal
from caffe_core import CaffeError, FileError, ParameterError, Place, ShapeError, hookimpl

_IMAGES_AT_ONCE = 64


def convert_imageset(
    root: Annotated[str, Argument(help="The folder that the names in the list start from.", show_default=False)],
    listing: Annotated[Path, Argument(metavar="LIST", help="A name and a label on each line.", show_default=False)],
    database: Annotated[Path, Argument(help="The database to make.", show_default=False)],
    gray: Annotated[bool, Option("--gray", help="Store one channel.")] = False,
    shuffle: Annotated[bool, Option("--shuffle", help="Store the images in a random order.")] = False,
    seed: Annotated[int | None, Option(help="Makes that order repeatable.", show_default=False)] = None,
    resize_height: Annotated[int, Option(min=0, max=1 << 15, help="0 keeps each image's size.")] = 0,
    resize_width: Annotated[int, Option(min=0, max=1 << 15, help="0 keeps each image's size.")] = 0,
    backend: Annotated[str, Option(help="lmdb or leveldb.")] = "lmdb",
    check_size: Annotated[bool, Option("--check-size", help="Refuse images of different sizes.")] = False,
    encoded: Annotated[bool, Option("--encoded", help="Store compressed images, not pixels.")] = False,
    encode_type: Annotated[str, Option(help="Their format, such as jpg or png. By default each file's own.")] = "",
) -> None:
    """Make a database of Datums from a list of images. An image that cannot be read is named and left out."""
    from caffe_data_layers.common import images, lists, threads
    from caffe_data_layers.databases import datum, writing

    if bool(resize_height) != bool(resize_width):
        raise ParameterError("give both -resize_height and -resize_width, or neither")
    if encode_type:
        images.format_of(encode_type)
    listed = lists.read_image_list(listing)
    if shuffle:
        random.Random(seed).shuffle(listed)

    def convert(image: lists.ListedImage) -> tuple[bytes, tuple[int, ...]] | CaffeError:
        place = Place(str(listing), image.line)
        path = lists.find_listed(root, image.name, place)
        try:
            pixels = images.decode(path, colour=not gray)
            if resize_height:
                pixels = images.resize(pixels, resize_height, resize_width)
            if not (encoded or encode_type):
                return datum.from_array(pixels, image.label), pixels.shape
            contents = images.encode_like(path, pixels, encode_type or path.suffix)
            return datum.from_file_contents(contents, image.label), pixels.shape
        except CaffeError as error:
            return error.at(place)

    stored, first_shape = 0, None
    with writing.new_database(database, backend) as put, terminal.progress() as bar:
        task = bar.add_task("Converting", total=len(listed))
        for start in range(0, len(listed), _IMAGES_AT_ONCE):
            some = listed[start : start + _IMAGES_AT_ONCE]
            for row, (image, result) in enumerate(zip(some, threads.in_parallel(convert, some), strict=True), start):
                if isinstance(result, CaffeError):
                    terminal.warn(result)
                    continue
                record, shape = result
                if check_size and shape != (first_shape := first_shape or shape):
                    fact = f"the image has shape {shape}, but the first has {first_shape}"
                    raise ShapeError(fact, Place(str(listing), image.line))
                put(os.fsencode(f"{row:08}_{image.name}"), record)
                stored += 1
            bar.advance(task, len(some))
        if not stored:
            raise FileError("none of these images could be read; check the root folder", Place(str(listing)))
    left_out = f", and left out {len(listed) - stored:,}" if stored < len(listed) else ""
    terminal.say(f"Stored {stored:,} images in {database}{left_out}.")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"convert_imageset": convert_imageset}
