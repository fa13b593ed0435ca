"""`caffe train`."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from caffe_cli import options, terminal
from caffe_core import FileError, ParameterError, Place, hookimpl
from caffe_training.commands.plugins import Plugins, registry_with
from caffe_training.commands.signals import Effect, handling_signals

if TYPE_CHECKING:
    from caffe_training.solver import Solver


def _option(panel: str, text: str, *names: str, **settings: Any) -> object:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def train(
    solver: Annotated[Path, Option(help="The solver.prototxt.", show_default=False)],
    weights: Annotated[str, _option("Start", "Fine-tune from these files.", metavar="FILE,...")] = "",
    reinit_mismatched: Annotated[
        bool, _option("Start", "Start layers afresh if the weights do not fit them.", "--reinit-mismatched")
    ] = False,
    snapshot: Annotated[Path | None, _option("Start", "Resume from this .solverstate.")] = None,
    resume: Annotated[bool, _option("Start", "Resume from the latest snapshot, if there is one.", "--resume")] = False,
    gpu: Annotated[str, _option("Where", "One process on each of these GPUs.", metavar="0,1|all")] = "",
    device: Annotated[str, _option("Where", "cpu, cuda or cuda:N. By default, what solver_mode says.")] = "",
    processes: Annotated[int, _option("Where", "So many processes, each with a batch of its own.", min=1)] = 1,
    precision: Annotated[str, _option("Where", "fp32, or on CUDA tf32.")] = "fp32",
    level: Annotated[int | None, _option("Net", "The level that the train net's rules see.")] = None,
    stage: options.Stage = "",
    plugin: Plugins = None,
    metrics: Annotated[Path | None, _option("Reports", "Write losses and test scores to this CSV file.")] = None,
    curves: Annotated[Path | None, _option("Reports", "Draw them in this PNG, SVG or PDF file.")] = None,
    sigint_effect: Annotated[Effect, Option(help="On Ctrl-C. stop takes a snapshot first.")] = Effect.stop,
    sighup_effect: Annotated[Effect, Option(help="On SIGHUP.")] = Effect.snapshot,
) -> None:
    """Train or fine-tune a net, in one process or several."""
    import caffe_training
    from caffe_training.commands import launch
    from caffe_training.commands.dashboard import Dashboard
    from caffe_training.log import log

    if snapshot and (weights or resume):
        raise ParameterError("give -snapshot alone: it resumes a run, while -weights starts a new one")
    devices = launch.choose_devices(solver, gpu, device, processes)
    if len(devices) > 1 and not launch.is_worker():
        launch.run_workers(len(devices))
        return

    with ExitStack() as stack:
        run = caffe_training.Solver(
            solver,
            device=stack.enter_context(launch.joined(devices)),
            precision=precision,
            level=level,
            stages=options.stages(stage),
            weights=[name for name in weights.split(",") if name] or ([] if snapshot else None),
            reinit_mismatched=reinit_mismatched,
            registry=stack.enter_context(registry_with(plugin)),
        )
        if snapshot := snapshot or (run.snapshot_names.latest_state() if resume else None):
            run.restore(snapshot)
        _refuse_what_would_go_wrong(run)
        if run.ranks.leads:
            notes = [line for each in run.transfers for line in each.lines()]
            for note in [f"Resuming from {snapshot}"] if snapshot else notes:
                terminal.say(note) if sys.stderr.isatty() else log("caffe.cpp:242", note)
            run.observers.append(
                stack.enter_context(Dashboard(run)) if sys.stderr.isatty() else caffe_training.CaffeLog(run)
            )
            if metrics or curves:
                run.observers.append(caffe_training.Metrics(run, table=metrics, picture=curves))
        stack.enter_context(handling_signals(run, sigint_effect, sighup_effect))
        run.solve()


def _refuse_what_would_go_wrong(run: "Solver") -> None:
    from caffe_training.snapshots import iteration_in

    graph = run.net.graph
    if graph.inputs:
        raise ParameterError("nothing feeds this net's inputs; give it a data layer, or train from Python", graph.place)
    if not graph.losses:
        raise ParameterError("the train net has no loss, so there is nothing to learn", graph.place)
    if run.ranks.leads:
        run.snapshot_names.check_writable()  # a signal may ask for a snapshot at any time
    first_snapshot = min(run.iteration + 1, run.params.max_iter)
    for file in (each.file for each in run.transfers):
        iteration = iteration_in(file)
        if iteration is not None and first_snapshot <= iteration <= run.params.max_iter:
            target = run.snapshot_names.weights(iteration)
            if target.exists() and target.samefile(file):
                raise FileError("a snapshot of this run could overwrite it; change snapshot_prefix", Place(file))


@hookimpl
def caffe_commands() -> Mapping[str, Callable[..., object]]:
    return {"train": train}
