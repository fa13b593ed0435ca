"""`--plugin`: layers from a module that no entry point offers."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from caffe_core import CaffeError, MissingLayerError, ParameterError, Registry, quote

Plugins = Annotated[
    list[str] | None,
    Option(
        metavar="MODULE",
        help="Use this module's layers too. caffe.python_layer runs Python layers, which import what they name.",
        rich_help_panel="Net",
        show_default=False,
    ),
]

_PYTHON_ADVICE = (
    "\nIf you trust the modules that its Python layers name, install caffe-compat and add --plugin caffe.python_layer"
)


@contextmanager
def registry_with(modules: Sequence[str] | None) -> Iterator[Registry]:
    """For building nets within the block, which says how to allow Python layers if one is missing."""
    registry = Registry()
    for name in dict.fromkeys(modules or ()):
        try:
            module = importlib.import_module(name)
        except (ImportError, ValueError, TypeError) as error:
            raise ParameterError(f"--plugin takes a module's name, and {quote(name)} fails to load: {error}") from error
        registry.add(module)
    try:
        yield registry
    except CaffeError as error:
        for problem in error.problems:
            if isinstance(problem, MissingLayerError) and '"Python"' in problem.fact:
                problem.fact += _PYTHON_ADVICE
        raise
