"""The source files that commands write, from the templates beside this module."""

import keyword
import re
from importlib import resources
from string import Template

from caffe_core import ParameterError, quote

_IMPORTED_BY_THE_LAYER = {"Field", "Layer", "LayerClass", "Params", "Shape", "Tensor", "Weight"}


def render(template: str, **values: str) -> str:
    file = resources.files(__package__) / "templates" / f"{template}.template"
    return Template(file.read_text(encoding="utf-8")).substitute(values)


def plugin_files(type_name: str) -> dict[str, str]:
    """A package with one layer type and its tests, by each file's path."""
    if not re.fullmatch(r"[A-Za-z](?:_?[A-Za-z0-9]){0,63}", type_name):
        raise ParameterError(f"a type is a letter and then letters and digits, as in SoftSign, not {quote(type_name)}")
    word = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", "_", type_name).lower()
    class_name, package = type_name[0].upper() + type_name[1:], f"caffe_layer_{word}"
    if keyword.iskeyword(class_name) or class_name in _IMPORTED_BY_THE_LAYER:
        class_name += "Type"
    values = {
        "type": type_name,
        "cls": class_name,
        "type_name": "" if class_name == type_name else f'    type_name = "{type_name}"\n\n',
        "block": f"{word}_param",
        "package": package,
        "distribution": package.replace("_", "-"),
    }
    templates = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": "layer.py",
        f"tests/test_{word}.py": "test.py",
    }
    return {path: render(template, **values) for path, template in templates.items()}
