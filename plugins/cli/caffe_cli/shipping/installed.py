"""An installed package as a wheel again."""

import importlib.util
import json
from collections import defaultdict
from email import message_from_string
from importlib import metadata
from pathlib import Path

from caffe_cli.shipping.wheels import Wheel

_KEPT_FIELDS = (
    "Summary",
    "Author",
    "License",
    "License-Expression",
    "License-File",
    "Requires-Python",
    "Provides-Extra",
)


def installed_wheel(name: str) -> Wheel:
    package = metadata.distribution(name)
    entry_points: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in package.entry_points:
        entry_points[entry.group][entry.name] = entry.value
    recorded = [file for file in package.files or () if file.parts[0] != ".."]
    info = [file for file in recorded if file.parts[0].endswith(".dist-info")]
    if json.loads(package.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"):
        files = _source_files({entry.module.partition(".")[0] for entry in package.entry_points})
    else:
        files = {file.as_posix(): Path(file.locate()) for file in recorded if file not in info}
    tags = message_from_string(package.read_text("WHEEL") or "").get_all("Tag") or [Wheel.tag]
    return Wheel(
        package.name,
        package.version,
        {name: path.read_bytes() for name, path in files.items() if path.suffix != ".pyc"},
        dict(entry_points),
        package.requires or [],
        [(field, value) for field in _KEPT_FIELDS for value in package.metadata.get_all(field) or ()],
        {"/".join(file.parts[1:]): file.read_binary() for file in info if file.parts[1] == "licenses"},
        tags[-1],
    )


def _source_files(packages: set[str]) -> dict[str, Path]:
    """An editable install records no files of its own, so they are found where its entry points lead."""
    files: dict[str, Path] = {}
    for spec in filter(None, map(importlib.util.find_spec, packages)):
        for root in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
            inside = {path.relative_to(root.parent): path for path in (root, *root.rglob("*")) if path.is_file()}
            files |= {name.as_posix(): path for name, path in inside.items() if "/." not in name.as_posix()}
    return files
