"""`caffe new-plugin`."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from caffe_cli import terminal
from caffe_cli.folders import make_folder
from caffe_cli.scaffold import plugin_files
from caffe_core import FileError, Place, Registry, hookimpl, pip_command, replacing


def new_plugin(
    type_name: Annotated[str, Argument(metavar="TYPE", help="The layer's type in a prototxt.", show_default=False)],
    output: Annotated[Path, Option(metavar="FOLDER", help="Where the package goes.", show_default=False)],
) -> None:
    """Write a package with a working layer and its tests, to make your own layer from."""
    files = {output / path: text for path, text in plugin_files(type_name).items()}
    for path in filter(os.path.lexists, files):
        raise FileError("this file exists, and would be overwritten; choose an empty folder", Place(str(path)))
    for path, text in files.items():
        make_folder(path.parent)
        with replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8")
        terminal.say(f"Wrote {path}")
    for offer in Registry(types=[type_name]).layer_offers():
        if offer.name != "Input" or type_name.lower() == "input":
            terminal.warn(f"{offer.distribution} offers {offer.name} too; a layer that fits both will be refused")
    terminal.say("Install it with this command, and then run pytest in its folder:")
    terminal.show(pip_command(["--editable", str(output.absolute())], sys.executable))


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"new-plugin": new_plugin}
