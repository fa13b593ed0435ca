"""`caffe summary`."""

from collections.abc import Callable, Mapping, Sequence

import caffe_core
from caffe_cli import options, terminal
from caffe_core import hookimpl

_FLOAT_BYTES = 4
_MOST_TOPS = 4


def summary(
    prototxt: options.Prototxt,
    shape: options.InputShapes = None,
    phase: options.Phase = "test",
    level: options.Level = 0,
    stage: options.Stage = "",
) -> None:
    """Show each layer's shapes, parameters, FLOPs and memory."""
    graph = caffe_core.read_graph(prototxt, phase=phase, level=level, stages=options.stages(stage))
    rows, totals = [], [0, 0, 0]
    for node, cost in caffe_core.costs(graph, options.input_shapes(shape)).items():
        figures = (cost.weight_bytes // _FLOAT_BYTES, 2 * cost.multiply_adds, cost.weight_bytes + cost.activation_bytes)
        totals = [total + figure for total, figure in zip(totals, figures, strict=True)]
        rows.append((node.name, node.type, _tops(cost.top_shapes), *_cells(*figures)))
    headings = ("Layer", "Type", "Tops", ">Parameters", ">FLOPs", ">Memory")
    terminal.table(headings, rows, total=("Total", f"{len(rows):,} layers", "", *_cells(*totals)))
    terminal.say("FLOPs are two for each multiply-add of a matrix product. Memory is fp32 weights and new blobs.")


def _tops(shapes: Sequence[tuple[int, ...]]) -> str:
    """Cut short, since every row is padded to the widest."""
    rest = len(shapes[_MOST_TOPS:])
    return ", ".join(map(terminal.size_text, shapes[:_MOST_TOPS])) + (f" and {rest:,} more" if rest else "")


def _cells(parameters: int, flops: int, memory: int) -> tuple[str, str, str]:
    return (
        f"{parameters:,}" if parameters else "",
        _scaled(flops, 1000, ("", "k", "M", "G", "T")),
        _scaled(memory, 1024, ("B", "KiB", "MiB", "GiB", "TiB")),
    )


def _scaled(amount: int, base: int, units: tuple[str, ...]) -> str:
    power = sum(amount >= base**power for power in range(1, len(units)))
    return f"{amount / base**power:.{min(power, 1)}f} {units[power]}".strip() if amount else ""


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"summary": summary}
