"""The recorded cases, by name. README.md describes their format."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from caffe_core.registry import catalogue

HERE = Path(__file__).parent
SHARED = HERE.parents[2] / "shared"


@dataclass(frozen=True)
class Case:
    source: Path
    """A zip, or a folder of cases."""
    name: str
    facts: dict

    def unpack(self, scratch):
        """Copies the case's folder into `scratch`, and returns the copy."""
        if self.source.is_dir():
            shutil.copytree(self.source / self.name, scratch / self.name, copy_function=shutil.copyfile)
            (scratch / self.name).chmod(0o700)
        else:
            with zipfile.ZipFile(self.source) as archive:
                archive.extractall(scratch, [name for name in archive.namelist() if name.startswith(f"{self.name}/")])
        return scratch / self.name


@cache
def _read(source):
    if source.suffix != ".zip":
        return [
            Case(source, path.parent.name, json.loads(path.read_bytes())) for path in sorted(source.glob("*/case.json"))
        ]
    with zipfile.ZipFile(source) as archive:
        names = [name for name in archive.namelist() if name.endswith("/case.json")]
        return [Case(source, name.removesuffix("/case.json"), json.loads(archive.read(name))) for name in names]


def cases(source, keep=lambda case: True):
    """pytest's parameters for a group's name or a folder. A case is skipped if no package of ours has its types."""
    source = HERE / f"{source}.zip" if isinstance(source, str) else source
    parameters = []
    for case in filter(keep, _read(source)):
        lacking = [
            name for name in case.facts["needs"] if name not in ("Input", "Python") and not catalogue.providers(name)
        ]
        skip = pytest.mark.skipif(bool(lacking), reason=f"no package offers {', '.join(lacking)}")
        parameters.append(pytest.param(case, id=f"{source.stem}/{case.name}", marks=skip))
    return parameters


def recorded_arrays():
    """Those of the case in the working directory."""
    if not Path("arrays.npz").exists():
        return {}
    with np.load("arrays.npz") as arrays:
        return dict(arrays)


def under(arrays, prefix):
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def param(net, name):
    layer, _, index = name.rpartition("/")
    return net.params[layer][int(index)]


def assert_as_recorded(result, recorded, what, tolerance=1e-4):
    """The corpus's measure: the error against the largest recorded value."""
    result = result.cpu().numpy() if hasattr(result, "cpu") else np.asarray(result)
    assert result.shape == recorded.shape, what
    allowed = tolerance * float(np.abs(recorded).max(initial=0)) + 1e-6
    np.testing.assert_allclose(result, recorded, rtol=0, atol=allowed, equal_nan=False, err_msg=what)
