"""Real, separate environments, for tests of what an install gives a user."""

import os
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from tests.building import ROOT

PROJECTS = [ROOT, *sorted(file.parent for file in ROOT.glob("plugins/*/pyproject.toml"))]


@dataclass(frozen=True)
class Environment:
    """A virtual environment that sees torch and the other libraries, but none of our packages until they are put in."""

    folder: Path

    def run(self, program, *arguments, check=True):
        """Runs one of the environment's programs, outside the checkout."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.folder / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, check=False)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def python(self, code, check=True):
        return self.run("python", "-c", code, check=check)

    def install(self, *requirements):
        """With no index, so it fails if a requirement is neither named nor already there."""
        self.run("python", "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-compile", *requirements)


def new_environment(folder):
    venv.create(folder, symlinks=True)
    libraries = folder / "libraries"
    libraries.mkdir()
    for entry in _third_party_entries():
        (libraries / entry.name).symlink_to(entry)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (site / "libraries.pth").write_text(f"{libraries}\n", encoding="utf-8")
    return Environment(folder)


def wheels(tmp_path_factory):
    """Our wheels by distribution, in one folder. They are built once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheels"
    with FileLock(folder.with_suffix(".lock")):
        for project in () if folder.exists() else PROJECTS:
            command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
            subprocess.run(command, cwd=project, check=True, capture_output=True)
    return {wheel.name.partition("-")[0].replace("_", "-"): wheel for wheel in folder.glob("*.whl")}


def _third_party_entries():
    site = Path(sysconfig.get_path("purelib"))
    ours = [each for each in metadata.distributions(path=[str(site)]) if each.name.startswith("caffe")]
    taken = {file.parts[0] for each in ours for file in each.files}
    return [entry for entry in site.iterdir() if entry.name not in taken]
