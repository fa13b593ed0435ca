"""Writes wheels, and says how to install them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

import caffe_core
from caffe_cli import terminal
from caffe_cli.shipping.installed import installed_wheel
from caffe_cli.shipping.wheels import Wheel

Output = Annotated[Path, Option(metavar="FOLDER", help="Where the wheels go.", show_default=False)]
Standalone = Annotated[
    bool, Option("--standalone", help="Write the wheels of the core and of whole plugins too, for another machine.")
]


def deliver(wheels: Sequence[Wheel], whole: Iterable[str], folder: Path, *, standalone: bool) -> None:
    """The command names each of the `whole` packages by its source. One that has none is written out too."""
    sources = {name: None if standalone else caffe_core.source_of(name) for name in whole}
    copies = [installed_wheel(name) for name, source in sources.items() if source is None]
    written = [wheel.write(folder) for wheel in (*copies, *wheels)]
    for path in written:
        terminal.say(f"Wrote {path} ({-(-path.stat().st_size // 1000):,} kB)")
    terminal.say("Install with:")
    terminal.show(
        caffe_core.pip_command([*filter(None, sources.values()), *(str(each.absolute()) for each in written)])
    )
