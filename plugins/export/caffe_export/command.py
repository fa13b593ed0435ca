"""`caffe export`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import caffe_core
import caffe_export
from caffe_cli import options, terminal
from caffe_core import ParameterError, hookimpl

_USAGE = "PROTOTXT [WEIGHTS] OUT.onnx, or WEIGHTS OUT.safetensors"


def export(
    files: Annotated[list[Path], Argument(help=_USAGE, show_default=False)],
    fixed: Annotated[bool, Option("--fixed", help="Keep the batch and the image size fixed.")] = False,
    shape: options.InputShapes = None,
    level: options.Level = 0,
    stage: options.Stage = "",
) -> None:
    """Write a model as ONNX, checked in ONNX Runtime, or its weights as safetensors."""
    *sources, output = files
    options.refuse_overwriting(output, sources)
    match output.suffix.lower(), sources:
        case ".safetensors", [weights]:
            terminal.say(f"Wrote {len(caffe_export.to_safetensors(weights, output)):,} tensors to {output}")
        case ".onnx", [_] | [_, _]:
            net = caffe_core.Net(*sources, level=level, stages=options.stages(stage))
            if len(sources) == 1 and not all(spec.fixed for spec in net.graph.weights.values()):
                raise ParameterError("this net has weights; name their file after the prototxt")
            _to_onnx(net, output, options.input_shapes(shape), fixed)
        case _:
            raise ParameterError(f"caffe export takes {_USAGE}")


def _to_onnx(net: "caffe_core.Net", output: Path, shapes: Mapping[str, tuple[int, ...]], fixed: bool) -> None:
    result = caffe_export.to_onnx(net, output, shapes=shapes, fixed=fixed)
    for note in result.notes:
        terminal.warn(note)
    ends = (("input", result.inputs), ("output", result.outputs))
    rows = [
        (kind, name, " x ".join(map(str, shape)) or "scalar") for kind, each in ends for name, shape in each.items()
    ]
    terminal.table(["", "Blob", "Shape"], rows)
    sizes = "; ".join(", ".join(map(terminal.size_text, trial.values())) for trial in result.checked)
    terminal.say(f"Wrote {output}. ONNX Runtime agrees to {result.error:.0e} at {sizes}")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"export": export}
