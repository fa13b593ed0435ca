"""`caffe compare`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_cli.groups import NetOptions, with_groups
from caffe_core import FileError, Place, hookimpl, quote, quote_all

if TYPE_CHECKING:
    from torch import Tensor

_ROUNDING = 1e-6


@with_groups
def compare(
    prototxt: options.Prototxt,
    weights: options.Weights,
    recorded: Annotated[Path, Argument(help="A .npz with the inputs and other blobs, by name.", show_default=False)],
    tolerance: Annotated[float, Option(min=0, help="The error allowed, as a share of a blob's largest value.")] = 1e-4,
    phase: options.Phase = "test",
    *,
    net_options: NetOptions,
) -> None:
    """Run a model on recorded inputs, and name the first layer whose result differs from the recorded one."""
    from caffe_cli.arrays import read_arrays

    arrays, place = read_arrays(recorded), Place(str(recorded))
    net = net_options.load(prototxt, weights, phase=phase)
    # The conformance corpus writes in/NAME and out/NAME.
    inputs = {name: arrays[key] for name in net.inputs for key in (name, f"in/{name}") if key in arrays}
    keys = {name: key for name in net.blobs for key in (name, f"out/{name}") if key in arrays and name not in inputs}
    if len(inputs) < len(net.inputs) or not keys:
        raise FileError(f"needs input {quote_all(net.inputs)} and another blob, but has {quote_all(arrays)}", place)
    if unknown := [key for key in arrays if key not in keys.values() and key.removeprefix("in/") not in inputs]:
        terminal.warn(f"the net has no blob {quote_all(unknown)}")

    if net.precision == "int8":
        net.calibrate(inputs)
    net.forward(**inputs)
    rows, first = [], None
    for node in net.layers:
        for top in node.tops:
            if top.name in keys and net.graph.blobs[top.name][1] is top:
                error, agrees = _difference(
                    net.blobs[top.name].data, caffe_core.Blob(arrays[keys[top.name]]).data, tolerance
                )
                rows.append((node.name, top.name, error, "" if agrees else "differs"))
                first = first or (None if agrees else (node, top.name))
    terminal.table(("Layer", "Blob", ">Error", ""), rows)
    if first:
        terminal.show(_verdict(net, *first, checked=set(keys)), style="bold red")
        raise typer.Exit(1)
    terminal.show(f"All {len(rows)} recorded blobs agree to {tolerance:g}.", style="bold green")


def _difference(ours: Tensor, recorded: Tensor, tolerance: float) -> tuple[str, bool]:
    if ours.shape != recorded.shape:
        return f"shape {terminal.size_text(ours.shape)}, not {terminal.size_text(recorded.shape)}", False
    if not ours.numel():
        return "0", True
    ours = ours.cpu()
    same = (ours == recorded) | (ours.isnan() & recorded.isnan())
    error = float((ours - recorded).abs().where(~same, 0).max())
    largest = float(recorded.nan_to_num(0, 0, 0).abs().max())
    return f"{error / (largest or 1):.1e}", error <= tolerance * largest + _ROUNDING


def _verdict(net: caffe_core.Net, node: caffe_core.Node, blob: str, checked: set[str]) -> str:
    """Also names the layers before this one whose results were not recorded, since any of them may be the cause."""
    unchecked, feeding = [], set(node.bottoms)
    for earlier in reversed(net.graph.nodes):
        tops = [top for top in earlier.tops if top in feeding]
        if not earlier.definition.fields.bottom and not earlier.weights:
            continue
        if any(top.name not in checked or net.graph.blobs[top.name][1] is not top for top in tops):
            unchecked.append(earlier.name)
            feeding.update(earlier.bottoms)
    verdict = f"{node.place}: {quote(blob)} is the first blob that differs"
    return f"{verdict}; the cause may also be in {quote_all(unchecked)}, not recorded" if unchecked else verdict


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"compare": compare}
