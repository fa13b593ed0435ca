"""`caffe requirements`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import caffe_core
from caffe_cli import terminal
from caffe_cli.groups import StateOptions, with_groups
from caffe_cli.models import is_name
from caffe_core import hookimpl


@with_groups
def requirements(
    model: Annotated[str, Argument(help="A prototxt, or an installed model's name.", show_default=False)],
    phase: Annotated[Literal["train", "test", "run"], Option(case_sensitive=False, rich_help_panel="Net")] = "test",
    *,
    state_options: StateOptions,
) -> None:
    """Print the least set of packages that a model needs, and the command that installs them."""
    prototxt = Path(model)
    if is_name(model):
        found = caffe_core.find_model(model)
        prototxt, state_options = found.prototxt, state_options.for_model(found)
    needed = caffe_core.requirements(prototxt, phase=phase, **state_options.state)
    rows = [(name, ", ".join(types) or "(the others need it)") for name, types in needed.items()]
    terminal.table(("Package", "Layer types"), rows)
    sources = {name: caffe_core.source_of(name) for name in needed}
    terminal.show()
    # pip would look on an index for a package that the command left out, so there is a whole command or none.
    if unknown := [name for name, source in sources.items() if source is None]:
        terminal.show(f"The source of {' and '.join(unknown)} is not known here, so there is no command.")
    else:
        terminal.show(caffe_core.pip_command(filter(None, sources.values())))


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"requirements": requirements}
