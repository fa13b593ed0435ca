"""Gathers the subcommands of every installed plugin, and prints refusals without a traceback."""

import io
import re
import sys
from collections.abc import Sequence

import typer

from caffe_cli import terminal
from caffe_core import CaffeError, FileError, Place, Registry


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not fit the terminal's encoding
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Runs Caffe models on PyTorch.")(lambda: None)
    commands, broken = Registry().commands()
    for name, command in sorted(commands.items()):
        app.command(name)(command)
    for error in broken:
        terminal.warn(error)
    try:
        app(with_two_dashes(sys.argv[1:] if arguments is None else arguments), prog_name="caffe")
    except CaffeError as error:
        terminal.report(error)
        sys.exit(1)
    except OSError as error:  # such as a full disk behind standard output
        terminal.report(FileError(error.strerror or str(error), Place(error.filename and str(error.filename))))
        sys.exit(1)


def with_two_dashes(arguments: Sequence[str]) -> list[str]:
    """Caffe's flags take one dash or two, and have underscores: `-sigint_effect` is `--sigint-effect`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    flag = re.compile(r"^--?([a-z][a-z_]+)(?==|$)")
    return [*(flag.sub(lambda m: "--" + m[1].replace("_", "-"), each) for each in arguments[:end]), *arguments[end:]]
