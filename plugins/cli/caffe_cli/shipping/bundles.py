"""A model as a package."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np

from caffe_cli.preprocessing import Preprocessing
from caffe_cli.scaffold import render
from caffe_cli.shipping.wheels import Wheel, public
from caffe_core import ImageSettings, Model, Net, read_text

_MEAN, _PROTOTXT, _WEIGHTS = map(Path, ("mean.npy", "net.prototxt", "weights.caffemodel"))


def model_wheel(
    name: str, source: Model, net: Net, preprocessing: Preprocessing | None, packages: Iterable[str]
) -> Wheel:
    """The weights are those that the net uses, as a plain caffemodel whatever they came in."""
    files = {
        "__init__.py": render("model.py", name=repr(name)).encode(),
        _PROTOTXT.name: read_text(source.prototxt).encode(errors="surrogateescape"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        net.save_weights(scratch / _WEIGHTS)
        files[_WEIGHTS.name] = (scratch / _WEIGHTS).read_bytes()
    settings = preprocessing and _settings(preprocessing, files)
    manifest = source.model_copy(update={"prototxt": _PROTOTXT, "weights": _WEIGHTS, "preprocessing": settings})
    files["manifest.json"] = manifest.model_dump_json(indent=2).encode()
    package = f"caffe_model_{name.lower().replace('-', '_')}"
    return Wheel(
        package.replace("_", "-"),
        "1",
        {f"{package}/{file}": data for file, data in files.items()},
        {"caffe_core.models": {name: package}},
        [f"{each}=={public(metadata.version(each))}" for each in packages],
        [("Summary", f"The Caffe model {name}, for caffe_core.load")],
    ).marked("model")


def _settings(preprocessing: Preprocessing, files: dict[str, bytes]) -> ImageSettings:
    """A mean image goes to `files`."""
    mean: Sequence[float] | Path | None = None
    if preprocessing.mean is not None and preprocessing.mean.shape[1:] == (1, 1):
        mean = [float(str(value)) for value in preprocessing.mean.flatten().numpy()]  # fp32's shortest digits
    elif preprocessing.mean is not None:
        np.save(saved := io.BytesIO(), preprocessing.mean.numpy(), allow_pickle=False)
        mean, files[_MEAN.name] = _MEAN, saved.getvalue()
    return ImageSettings.model_validate({**vars(preprocessing), "mean": mean})
