"""`caffe subset`."""

from collections.abc import Callable, Mapping
from typing import Annotated

from typer import Argument

import caffe_core
from caffe_cli.shipping.delivery import Output, Standalone, deliver
from caffe_cli.shipping.subsets import CORE, cut
from caffe_core import CaffeError, Offer, Registry, hookimpl


def subset(
    types: Annotated[list[str], Argument(metavar="TYPE...", help="The layer types to keep.", show_default=False)],
    output: Output,
    standalone: Standalone = False,
) -> None:
    """Write wheels of the installed packages that hold only these layer types."""
    registry = Registry()
    chosen: list[Offer] = []
    for name in types:
        candidates = registry.candidates(name)
        if not candidates.classes:
            raise CaffeError.of_all(candidates.broken or [caffe_core.missing_type(name, registry)])
        chosen += candidates.offers.values()
    deliver(cut(chosen, registry), [CORE], output, standalone=standalone)


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"subset": subset}
