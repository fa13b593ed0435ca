"""Commands that install our packages from wherever the core itself came from.

None of them is on a public index, where a stranger could take the name, so `pip install NAME` is never advised.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import importlib_metadata

from caffe_core.registry.catalogue import Package, packages


def install_command(distributions: Iterable[str]) -> str | None:
    """A command for these packages of ours and those that they need, or None if their source is unknown."""
    wanted = dict.fromkeys(distributions)
    needed = (sibling for name in list(wanted) for sibling in packages()[name].requires)
    wanted.update(dict.fromkeys(sibling for sibling in needed if not is_installed(sibling)))
    sources = [source for name in wanted if (source := source_of(name))]
    return pip_command(sources, sys.executable) if len(sources) == len(wanted) else None


def pip_command(sources: Iterable[str], python: str = "python") -> str:
    """As the user's shell needs it written."""
    words = [python, "-m", "pip", "install", *sources]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def source_of(distribution: str) -> str | None:
    """A path or URL that pip can install a package from: beside the core if it is ours, or else where it came from."""
    package = packages().get(distribution)
    beside_the_core = package and _source(_origin("caffe-core"), package)
    return beside_the_core or _source(_origin(distribution))


def install_advice(distributions: Iterable[str]) -> str:
    names = list(dict.fromkeys(distributions))
    if command := install_command(names):
        return f"Install with:\n  {command}"
    return f"Install {' and '.join(names)} from where you got caffe-core."


def is_installed(distribution: str) -> bool:
    return any(importlib_metadata.distributions(name=distribution))


def _origin(distribution: str) -> dict[str, Any]:
    """What the installer recorded of a package's source (PEP 610)."""
    found = next(iter(importlib_metadata.distributions(name=distribution)), None)
    origin: dict[str, Any] = json.loads((found and found.read_text("direct_url.json")) or "{}")
    return origin


def _source(origin: dict[str, Any], sibling: Package | None = None) -> str | None:
    """The source that `origin` records, or that of another package of the same repository."""
    from urllib.request import url2pathname  # slow to import, and needed only for an error

    url: str = origin.get("url", "")
    folder = Path(origin.get("subdirectory", ""), sibling.folder if sibling else "").as_posix()
    within = "" if folder == "." else f"#subdirectory={folder}"
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}{within}"
    if "archive_info" in origin and not url.endswith(".whl"):
        return url + within
    if not url.startswith("file:"):
        return None if sibling else url or None
    path = Path(url2pathname(urlsplit(url).path))
    if "dir_info" in origin:
        path /= folder
    elif sibling:
        path = path.with_name(f"{sibling.distribution.replace('-', '_')}-{path.name.partition('-')[2]}")
    return str(path) if path.exists() else None
