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
    origin = _origin_of_core()
    sources = [source for name in wanted if (source := _source(packages()[name], origin))]
    if len(sources) < len(wanted):
        return None
    words = [sys.executable, "-m", "pip", "install", *sources]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def install_advice(distributions: Iterable[str]) -> str:
    names = list(dict.fromkeys(distributions))
    if command := install_command(names):
        return f"Install with:\n  {command}"
    return f"Install {' and '.join(names)} from where you got caffe-core."


def is_installed(distribution: str) -> bool:
    return any(importlib_metadata.distributions(name=distribution))


def _origin_of_core() -> dict[str, Any]:
    """What the installer recorded of the core's source (PEP 610)."""
    core = next(iter(importlib_metadata.distributions(name="caffe-core")), None)
    origin: dict[str, Any] = json.loads((core and core.read_text("direct_url.json")) or "{}")
    return origin


def _source(package: Package, origin: dict[str, Any]) -> str | None:
    from urllib.request import url2pathname  # slow to import, and needed only for an error

    url = origin.get("url", "")
    folder = Path(origin.get("subdirectory", ""), package.folder).as_posix()
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}#subdirectory={folder}"
    if "archive_info" in origin and not url.endswith(".whl"):
        return f"{url}#subdirectory={folder}"
    if not url.startswith("file:"):
        return None
    core = Path(url2pathname(urlsplit(url).path))
    wheel = core.with_name(core.name.replace("caffe_core", package.distribution.replace("-", "_"), 1))
    source = core / folder if "dir_info" in origin else wheel
    return str(source) if source != core and source.exists() else None
