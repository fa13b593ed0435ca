"""Caffe's remaining tools: `device_query` and the three that upgrade old files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_core import DeviceError, FileError, ParameterError, Place, hookimpl, quote

Old = Annotated[Path, Argument(help="The file in an old format.", show_default=False)]
New = Annotated[Path, Argument(help="Where to write it in the current one.", show_default=False)]

_RULES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # in the order of solver_type's numbers


def device_query(gpu: Annotated[str, Option(help="Their numbers, with commas between, or all.")] = "all") -> None:
    """Describe the GPUs."""
    import torch

    numbers = map(str, range(torch.cuda.device_count())) if gpu == "all" else gpu.split(",")
    devices = [caffe_core.find_target(f"cuda:{number.strip()}", "fp32").device for number in numbers]
    if not devices:
        raise DeviceError(f"torch {torch.__version__} finds no GPU")
    for device in devices:
        facts = torch.cuda.get_device_properties(device)
        for title, value in (
            ("Device id", device.index),
            ("Major revision number", facts.major),
            ("Minor revision number", facts.minor),
            ("Name", facts.name),
            ("Total global memory", facts.total_memory),
            ("Warp size", facts.warp_size),
            ("Number of multiprocessors", facts.multi_processor_count),
        ):
            terminal.show(f"{f'{title}:':31}{value}")


def upgrade_net_proto_text(old: Old, new: New) -> None:
    """Rewrite a net's prototxt in the current format."""
    net, problems = caffe_core.read_prototxt(old), caffe_core.Problems()
    caffe_core.read_definition(net, problems)
    problems.raise_any()
    _write(old, new, caffe_core.format_prototxt(caffe_core.upgrade_net(net)).encode())


def upgrade_net_proto_binary(old: Old, new: New) -> None:
    """Rewrite a caffemodel in the current format."""
    from google.protobuf import text_format
    from google.protobuf.message import DecodeError

    from caffe.proto import caffe_pb2

    try:
        net = caffe_pb2.NetParameter.FromString(caffe_core.read_bytes(old, 2 << 30))
    except DecodeError as error:
        raise FileError("this is not a caffemodel of BVLC Caffe's, or it is damaged", Place(str(old))) from error
    if not net.layers and not net.layer:
        raise FileError("the file holds no layers", Place(str(old)))
    # The core upgrades text, so the weights wait outside meanwhile.
    layers: list[Any] = [*(each.layer if each.HasField("layer") else each for each in net.layers), *net.layer]
    blobs = {layer.name: list(layer.blobs) for layer in layers if layer.blobs}
    for layer in layers:
        layer.ClearField("blobs")
    upgraded = caffe_core.upgrade_net(caffe_core.parse_prototxt(text_format.MessageToString(net), str(old)))
    try:
        result = text_format.Merge(caffe_core.format_prototxt(upgraded), caffe_pb2.NetParameter())
    except text_format.ParseError as error:
        raise FileError(f"a layer has a setting that its type does not take: {error}", Place(str(old))) from error
    for layer in result.layer:
        layer.blobs.extend(blobs.get(layer.name, ()))
    _write(old, new, result.SerializeToString())


def upgrade_solver_proto_text(old: Old, new: New) -> None:
    """Rewrite a solver's prototxt in the current format."""
    solver = caffe_core.read_prototxt(old)
    rules = {key: rule for number, rule in enumerate(_RULES) for key in (str(number), rule.upper())}
    entries = list(solver.without({"solver_type"}).entries)
    for entry in solver.all("solver_type"):
        if "type" in solver:
            raise ParameterError("give type or the old solver_type, not both", solver.place_of(entry))
        if entry.value not in rules:
            raise ParameterError(f"there is no solver_type {quote(str(entry.value))}", solver.place_of(entry))
        entries.append(caffe_core.Entry("type", caffe_core.Quoted(rules[str(entry.value)]), entry.line))
    _write(old, new, caffe_core.format_prototxt(solver.holding(entries)).encode())


def _write(old: Path, new: Path, contents: bytes) -> None:
    options.refuse_overwriting(new, [old])
    with caffe_core.replacing(new) as temporary:
        temporary.write_bytes(contents)
    terminal.say(f"Wrote {new}")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    commands = (device_query, upgrade_net_proto_text, upgrade_net_proto_binary, upgrade_solver_proto_text)
    return {command.__name__: command for command in commands}
