"""Models that are installed as packages, and the manifest that describes one."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from caffe_core.errors import FileError, Place, printable
from caffe_core.formats.files import read_text
from caffe_core.net.net import Net
from caffe_core.registry.registry import Registry, default_registry

FORMAT = 1


class ImageSettings(BaseModel):
    """How an image with pixels from 0 to 255 becomes the net's input. The steps are in this order."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    channels: Literal["BGR", "RGB", "grey"]
    resize: tuple[PositiveInt, PositiveInt] | PositiveInt | None = None
    """Height and width, or the shorter side."""
    crop: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width of the centre that is kept."""
    mean: tuple[float, ...] | Path | None = None
    """To subtract: a value for each channel, or a .npy of (channels, height, width)."""
    scale: float = 1


class Model(BaseModel):
    """A packaged model. Its manifest is this as JSON, with paths that start from the manifest's folder."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    format: int = FORMAT
    prototxt: Path
    weights: Path
    level: int = 0
    stages: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    preprocessing: ImageSettings | None = None

    @classmethod
    def read(cls, manifest: Path) -> Self:
        place, folder = Place(str(manifest)), manifest.parent
        try:
            fields = dict(json.loads(read_text(manifest)))
            if (version := fields.get("format")) != FORMAT:
                raise FileError(
                    f"the manifest has format {printable(str(version))}, but this caffe-core reads format {FORMAT}; "
                    "upgrade caffe-core, or bundle the model again",
                    place,
                )
            model = cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            raise FileError(printable(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"), place) from error
        except (ValueError, TypeError, RecursionError) as error:
            raise FileError(f"the manifest is not a JSON object: {error}", place) from error
        found: dict[str, Any] = {"prototxt": folder / model.prototxt, "weights": folder / model.weights}
        if model.preprocessing and isinstance(model.preprocessing.mean, Path):
            found["preprocessing"] = model.preprocessing.model_copy(update={"mean": folder / model.preprocessing.mean})
        return model.model_copy(update=found)


def find_model(name: str, registry: Registry | None = None) -> Model:
    """The files, labels and preprocessing of an installed model."""
    return Model.read((registry or default_registry()).manifest(name))


def load(name: str, **options: Any) -> Net:
    """The net of an installed model. The keywords are those of `Net`."""
    model = find_model(name, options.get("registry"))
    state: dict[str, Any] = {"level": model.level, "stages": model.stages}
    return Net(model.prototxt, model.weights, **state | options)
