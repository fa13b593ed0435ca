"""`caffe test`."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import caffe_core
from caffe_cli import options, terminal
from caffe_core import ParameterError, hookimpl, quote_all
from caffe_training.commands.plugins import Plugins, registry_with


def score_model(
    model: Annotated[Path, Option(help="A net with data layers for the test phase.", show_default=False)],
    weights: Annotated[Path, Option(help="A .caffemodel or HDF5 file.", show_default=False)],
    iterations: Annotated[int, Option(min=1, help="How many batches to average over.")] = 50,
    gpu: Annotated[int | None, Option(min=0, help="Caffe's way to say --device cuda:N.", show_default=False)] = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    level: options.Level = 0,
    stage: options.Stage = "",
    plugin: Plugins = None,
) -> None:
    """Score a model: the mean of each output over some batches."""
    from caffe_training.log import log, score_text
    from caffe_training.scores import evaluate, scores_of

    device = device if gpu is None else f"cuda:{gpu}"
    with registry_with(plugin) as registry:
        stages = options.stages(stage)
        net = caffe_core.Net(
            model, weights, level=level, stages=stages, device=device, precision=precision, registry=registry
        )
    if net.inputs:
        fact = f"nothing feeds {quote_all(net.inputs)}; test the net that has the data layers, or use caffe run"
        raise ParameterError(fact, net.graph.place)

    if sys.stderr.isatty():
        with terminal.progress() as bar:
            task = bar.add_task("Testing", total=iterations)
            _, scores = evaluate(net, iterations, lambda batch, outputs: bar.advance(task))
        terminal.table(("Output", ">Mean"), [(score.name, f"{score.value:g}") for score in scores])
        return

    def log_batch(batch: int, outputs: Mapping[str, Any]) -> None:
        for score in scores_of(net, outputs):
            log("caffe.cpp:313", f"Batch {batch}, {score.name} = {score.value:g}")

    log("caffe.cpp:290", f"Running for {iterations} iterations.")
    loss, scores = evaluate(net, iterations, log_batch)
    log("caffe.cpp:318", f"Loss: {loss:g}")
    for score in scores:
        log("caffe.cpp:330", score_text(score))


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"test": score_model}
