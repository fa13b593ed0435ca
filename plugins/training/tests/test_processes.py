"""`caffe train` among other processes: ranks, signals and sudden death."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest

from caffe_training import Solver
from tests.building import assert_near, layer

TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 --rdzv-backend c10d"
TORCHRUN += " --rdzv-endpoint 127.0.0.1:0"
DROPOUT = layer("Dropout", "dropout", "hidden", "hidden")

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def restored(path):
    solver = Solver("solver.prototxt")
    solver.restore(path)
    return solver


def assert_same_weights(first, second):
    for ours, theirs in zip(first.net.weights.values(), second.net.weights.values(), strict=True):
        assert_near(ours.data, theirs.data, 1e-5)


def states():
    return set(Path().glob("run_iter_*.solverstate"))


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, Path("log").read_text()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_two_ranks_equal_one_process_with_twice_the_batch(project, start):
    project.solver(clip_gradients=0.5, iter_size=2, test_iter=1, test_interval=6, display=6)
    assert start(launcher=TORCHRUN.split()).wait(120) == 0, Path("log").read_text()
    assert Path("log").read_text().count("Iteration 6, lr") == 1
    together = restored("run_iter_12.solverstate")

    project.net(batch=8)
    alone = Solver("solver.prototxt")
    alone.step(12)
    assert_same_weights(together, alone)


def test_ranks_stop_together_and_resume_with_their_own_generators(project, start):
    project.net(middle=[DROPOUT])
    project.solver(max_iter=10**6, snapshot=5, random_seed=None)
    process = start("--processes", "2")
    wait_for(states, process)
    time.sleep(0.1)
    process.terminate()
    assert process.wait(120) == 0
    assert "Optimization stopped early." in Path("log").read_text()
    unbroken = restored(Solver("solver.prototxt").snapshot_names.latest_state())

    project.solver(max_iter=unbroken.iteration, snapshot_prefix='"again"', random_seed=None)
    assert start("--processes", "2", "-snapshot", "run_iter_5.solverstate").wait(120) == 0
    assert_same_weights(restored(f"again_iter_{unbroken.iteration}.solverstate"), unbroken)


def test_a_hangup_takes_a_snapshot_and_an_interrupt_another_before_it_stops(project, start):
    project.solver(max_iter=10**6, snapshot_after_train="false")
    process = start()
    wait_for(lambda: "Solving" in Path("log").read_text(), process)
    process.send_signal(signal.SIGHUP)
    wait_for(states, process)
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert len(states()) == 2


def test_a_run_that_is_killed_again_and_again_ends_where_an_unbroken_one_does(project, start):
    project.net(middle=[DROPOUT])
    project.solver(max_iter=10**6, snapshot=1, base_lr=0.01)  # so that most kills land inside a snapshot
    delays = random.Random(0)
    for _ in range(3):
        before, process = states(), start("--resume")
        wait_for(lambda before=before: states() > before, process)
        time.sleep(delays.uniform(0, 0.1))
        process.kill()
        process.wait()

    survivor = restored(Solver(project.solver(base_lr=0.01)).snapshot_names.latest_state())
    assert survivor.iteration == len(states())
    survivor.step(3)
    unbroken = Solver("solver.prototxt")
    unbroken.step(survivor.iteration)
    assert_same_weights(survivor, unbroken)


def test_a_terminal_gets_a_bar_in_place_of_the_log(project, start, monkeypatch):
    project.solver(test_iter=1, test_interval=6, display=1)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    process, shown = start(stdout=terminal, stderr=terminal), b""
    os.close(terminal)
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # Linux's end of file
        while text := file.read(4096):
            shown += text
    assert process.wait(60) == 0
    for text in (b"12/12", b"lr 0.05", b"Iteration 6, test: accuracy", b"Saved run_iter_12"):
        assert text in shown
    assert b"solver.cpp" not in shown
