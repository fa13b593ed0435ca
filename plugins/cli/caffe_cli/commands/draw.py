"""`caffe draw`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import caffe_core
from caffe_cli import options, terminal
from caffe_core import FileError, ParameterError, Place, hookimpl, printable, quote

if TYPE_CHECKING:
    import graphviz

_PICTURES, _TEXTS = (".png", ".svg", ".pdf", ".jpg"), (".dot", ".gv")


def draw(
    prototxt: options.Prototxt,
    output: Annotated[Path | None, Argument(help="A .png, .svg, .pdf, .jpg or .dot. If none, DOT is printed.")] = None,
    sideways: Annotated[bool, Option("--sideways", help="Draw from left to right.")] = False,
    phase: options.Phase = "test",
    level: options.Level = 0,
    stage: options.Stage = "",
) -> None:
    """Draw a net's graph through Graphviz, or as DOT text where that is not installed."""
    import graphviz

    if output and output.suffix.lower() not in _PICTURES + _TEXTS:
        raise ParameterError(f"cannot draw to {quote(output.name)}; end the name in {', '.join(_PICTURES + _TEXTS)}")
    graph = caffe_core.read_graph(prototxt, phase=phase, level=level, stages=options.stages(stage))
    drawing = _drawing(graph, sideways)
    if output is None:
        print(drawing.source, end="")
        return
    contents = drawing.source.encode()
    if output.suffix.lower() in _PICTURES:
        try:
            contents = drawing.pipe(format=output.suffix[1:].lower(), quiet=True)
        except graphviz.ExecutableNotFound:
            terminal.warn("Graphviz is not installed (apt install graphviz), so the graph is written as DOT text")
            output = output.with_suffix(".dot")
        except graphviz.CalledProcessError as error:
            raise FileError(f"Graphviz failed: {error.stderr.decode(errors='replace')}", Place(str(output))) from error
    options.refuse_overwriting(output, [prototxt])
    with caffe_core.replacing(output) as temporary:
        temporary.write_bytes(contents)
    terminal.say(f"Wrote {output}")


def _drawing(graph: caffe_core.Graph, sideways: bool) -> graphviz.Digraph:
    import graphviz

    def label(*lines: str) -> str:
        # Graphviz reads backslashes and entities in any label, and <...> as HTML.
        escaped = (graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)
        text: str = graphviz.nohtml(r"\n".join(escaped))
        return text

    font = {"fontname": "Helvetica", "fontsize": "11"}
    drawing = graphviz.Digraph(
        graph_attr={"rankdir": "LR" if sideways else "TB", "ranksep": "0.2", "nodesep": "0.3"},
        node_attr={**font, "shape": "box", "style": "filled,rounded", "color": "#8894a0", "height": "0.3"},
        edge_attr={**font, "fontsize": "9", "color": "#66727e", "fontcolor": "#56626e", "arrowsize": "0.6"},
    )
    writers: dict[caffe_core.Value, str] = {}
    for number, node in enumerate(graph.nodes):
        drawing.node(str(number), label(node.name, _details(node)), fillcolor=_colour(node))
        in_place = {top.name for top in node.tops}
        for bottom in filter(writers.__contains__, node.bottoms):
            size = "" if bottom.name in in_place else f" {terminal.size_text(graph.shapes[bottom])}"
            drawing.edge(writers[bottom], str(number), size)
        writers.update(dict.fromkeys(node.tops, str(number)))
    for number, (name, value) in enumerate(graph.outputs.items(), len(graph.nodes)):
        size = terminal.size_text(graph.shapes[value])
        drawing.node(str(number), label(name, size), shape="ellipse", fillcolor="#d9f0d3")
        drawing.edge(writers[value], str(number))
    return drawing


def _details(node: caffe_core.Node) -> str:
    return f"{node.type} {terminal.size_text(node.weights[0].shape)}" if node.weights else node.type


def _colour(node: caffe_core.Node) -> str:
    if not node.definition.fields.bottom:
        return "#d9f0d3"
    return "#fbd5cf" if any(node.loss_weights) else "#d3e5f7" if node.weights else "#f3f4f6"


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"draw": draw}
