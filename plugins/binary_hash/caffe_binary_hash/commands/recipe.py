"""What an index remembers of how its codes were made, so that a query's are made alike."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

import caffe_core
from caffe_cli.groups import ImageOptions
from caffe_core import FileError, ParameterError, Place

KEY = "caffe index"


class Source(BaseModel, frozen=True):
    """A file that the codes depend on."""

    path: str
    sha256: str

    @classmethod
    def of(cls, path: Path, home: Path) -> Self:
        return cls(path=relative(path, home), sha256=_digest(path))

    def find(self, home: Path, option: str, moved_to: Path | None = None) -> Path:
        path = moved_to or resolved(self.path, home)
        if not path.is_file():
            raise FileError(f"the index needs this file; if it has moved, give it as {option}", Place(str(path)))
        if _digest(path) != self.sha256:
            raise FileError(
                f"this is not the file that the index was made with; give that as {option}, or make the index again",
                Place(str(path)),
            )
        return path


class Recipe(BaseModel, frozen=True, extra="forbid"):
    """Paths, those of the images too, start at the index's folder, so that all can be moved together."""

    home: str
    """That folder when the index was made, in case the index is moved alone."""
    model: str | None = None
    """The name of a packaged model, whose files are then wherever it is installed."""
    prototxt: Source
    weights: Source
    level: int | None
    stage: str | None
    code: str
    features: str | None
    threshold: float
    mean: Source | str | None
    scale: str | None
    channel_order: str | None
    resize: str | None
    crop: str | None

    @classmethod
    def read(cls, metadata: dict[str, Any], index: Path) -> Self:
        try:
            return cls.model_validate(metadata.get(KEY))
        except ValidationError as error:
            fact = "this index names no model, as those from `caffe index` do; search it with HashIndex in Python"
            raise FileError(fact, Place(str(index))) from error

    def find_home(self, index: Path, first_image: str) -> Path:
        def homes() -> Iterator[Path]:
            for landmark in (first_image, self.prototxt.path):
                yield from (home for home in (home_of(index), Path(self.home)) if (home / landmark).exists())

        return next(homes(), home_of(index))

    def find_model(
        self, home: Path, prototxt: Path | None, weights: Path | None, mean: Path | None
    ) -> tuple[Path, Path, ImageOptions]:
        """The prototxt, the weights and the preprocessing. A file that is given has moved there."""
        if mean and not isinstance(self.mean, Source):
            raise ParameterError("--mean is for a mean file that has moved, but the index was made without one")
        if self.model and not (prototxt and weights):
            installed = caffe_core.find_model(self.model)
            prototxt, weights = prototxt or installed.prototxt, weights or installed.weights
            packaged = installed.preprocessing and installed.preprocessing.mean
            if isinstance(packaged, Path) and isinstance(self.mean, Source) and _digest(packaged) == self.mean.sha256:
                mean = mean or packaged
        means = str(self.mean.find(home, "--mean", mean)) if isinstance(self.mean, Source) else self.mean
        return (
            self.prototxt.find(home, "--prototxt", prototxt),
            self.weights.find(home, "--weights", weights),
            ImageOptions(mean=means, **self.model_dump(include={"scale", "channel_order", "resize", "crop"})),
        )


def home_of(index: Path) -> Path:
    return index.resolve().parent


def relative(path: Path | str, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # on another drive
        return os.path.abspath(path)


def resolved(name: str, home: Path) -> Path:
    """As the user would type it: from the working directory if it lies below that."""
    path, here = Path(os.path.normpath(home / name)), Path.cwd()
    return path.relative_to(here) if path.is_relative_to(here) else path


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", Place(str(path))) from error
