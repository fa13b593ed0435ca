"""`caffe time`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from caffe_cli import options, terminal
from caffe_cli.groups import NetOptions, with_groups
from caffe_core import ParameterError, hookimpl


@with_groups
def time(
    prototxt: Annotated[Path | None, Argument(help="The net's definition.", show_default=False)] = None,
    weights: options.OptionalWeights = None,
    iterations: Annotated[int, Option(min=1, help="How many passes to average over.")] = 50,
    shape: options.InputShapes = None,
    plain: Annotated[bool, Option("--plain", help="Time the plain plan, which has a step for each layer.")] = False,
    threads: Annotated[int | None, Option(min=1, help="By default, torch's choice.", show_default=False)] = None,
    model_flag: Annotated[Path | None, Option("--model", help="Caffe's way to give PROTOTXT.")] = None,
    weights_flag: Annotated[Path | None, Option("--weights", help="Caffe's way to give WEIGHTS.")] = None,
    gpu: Annotated[int | None, Option(min=0, help="Caffe's way to say --device cuda:N.")] = None,
    phase: options.Phase = "test",
    *,
    net_options: NetOptions,
) -> None:
    """Time each step of a net's plan and the whole pass; in the train phase, the backward pass too."""
    import torch

    from caffe_cli import stopwatch

    definition, weights = prototxt or model_flag, weights or weights_flag
    if definition is None or (prototxt and model_flag):
        raise ParameterError("name one prototxt: caffe time deploy.prototxt, or caffe time -model deploy.prototxt")
    if threads:
        torch.set_num_threads(threads)
    device = net_options.device if gpu is None else f"cuda:{gpu}"
    net = net_options.load(definition, weights, phase=phase, device=device, tuned=not plain)
    if weights is None:
        stopwatch.give_typical_weights(net)
    timing = stopwatch.time_net(net, options.input_shapes(shape), iterations)

    rows = [
        (step.nodes[0].name, " + ".join(node.type for node in step.nodes), f"{ms:.3f}", f"{share:.1%}")
        for step, ms in timing.steps.items()
        for share in [ms / sum(timing.steps.values())]
    ]
    terminal.table(("Step", "Layers", ">Forward, ms", ">Share"), rows)
    terminal.show(f"Average Forward pass: {timing.forward:.3f} ms.", style="bold")
    if timing.backward is not None:
        terminal.show(f"Average Backward pass: {timing.backward:.3f} ms.", style="bold")
        terminal.show(f"Average Forward-Backward: {timing.forward + timing.backward:.3f} ms.", style="bold")
    where = f"{torch.get_num_threads()} thread(s)" if net.device.type == "cpu" else str(net.device)
    terminal.say(f"Means of {iterations} passes in {net.precision} on {where}. Steps are timed in passes of their own.")


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"time": time}
