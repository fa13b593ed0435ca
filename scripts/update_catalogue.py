"""Writes the core's catalogue of this repository's layer packages, which must be installed: `make catalogue`."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from caffe_core import Registry
from caffe_core.describe import keys_read_by

ROOT = Path(__file__).parents[1]
CATALOGUE = ROOT / "caffe_core/registry/catalogue.json"


def catalogue() -> dict[str, Any]:
    packages = {}
    for file in sorted(ROOT.glob("plugins/*/pyproject.toml")):
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        registry = Registry(distributions=[project["name"]])
        packages[project["name"]] = {
            "folder": file.parent.relative_to(ROOT).as_posix(),
            "requires": re.findall(r"\bcaffe-(?!core)[a-z-]+", " ".join(project["dependencies"])),
            "types": {
                name: sorted({key for layer in registry.candidates(name).classes for key in keys_read_by(layer)})
                for name in project.get("entry-points", {}).get("caffe_core.layers", {})
            },
        }
    return packages


if __name__ == "__main__":
    text = json.dumps(catalogue(), indent=2)
    one_line_a_list = re.sub(r"\[[^]]*]", lambda listed: json.dumps(json.loads(listed[0])), text)
    CATALOGUE.write_text(one_line_a_list + "\n", encoding="utf-8")
