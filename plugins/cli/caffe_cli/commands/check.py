"""`caffe check`."""

from collections.abc import Callable, Mapping

import typer

import caffe_core
from caffe_cli import options, terminal
from caffe_core import hookimpl


def check(
    prototxt: options.Prototxt,
    weights: options.OptionalWeights = None,
    phase: options.Phase = "test",
    level: options.Level = 0,
    stage: options.Stage = "",
) -> None:
    """List every problem in a model, and the layers that the weights fill, miss or have to spare."""
    findings = caffe_core.check(prototxt, weights, phase=phase, level=level, stages=options.stages(stage))
    for problem in findings.problems:
        terminal.report(problem)
    if report := findings.weights:
        for title, names in (("Filled", report.loaded), ("Missing", report.unset), ("Spare", report.skipped)):
            terminal.show(f"{title} ({len(names)}): {', '.join(map(caffe_core.printable, names)) or 'none'}")
    if findings.problems or findings.graph is None:
        terminal.show(f"Problems: {len(findings.problems):,}", style="bold red")
        raise typer.Exit(1)
    terminal.show(f"No problems in {len(findings.graph.nodes):,} layers.", style="bold green")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"check": check}
