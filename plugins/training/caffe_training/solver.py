"""The training loop."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from caffe_core import (
    CaffeError,
    Message,
    Net,
    Place,
    Registry,
    StrPath,
    WeightsError,
    find_path,
    find_target,
    quote_all,
    read_prototxt,
    replacing,
)
from caffe_training import nets, rates, snapshots
from caffe_training.bookmark import Bookmark
from caffe_training.divergence import LossWatch, refuse_bad_weights
from caffe_training.fine_tuning import Transfer, transfer
from caffe_training.interrupts import uninterrupted
from caffe_training.observer import Display, Observer, TestResult
from caffe_training.params import read_params
from caffe_training.ranks import Ranks
from caffe_training.scores import evaluate, scores_of
from caffe_training.solverstate import SolverState, read_state, write_state
from caffe_training.update import Updater


class Solver:
    """Trains a net as a solver.prototxt says. If torch.distributed has been set up, all its ranks train together.

    Args:
        prototxt: A path, or what `parse_prototxt` returns.
        device: "cpu", "cuda" or "cuda:N". The file's `solver_mode` has no say here.
        precision: "fp32", or on CUDA "tf32".
        level, stages: Laid over the file's `train_state`.
        weights: Files to start from, in place of the solver's own `weights`.
        reinit_mismatched: A layer that those files do not fit starts from its fillers, and is no error.
        tuned, registry: As for `Net`.
        net_class: A subclass of `Net` to build the nets with. Every pass is a call of its `forward` or `backward`.
    """

    net: Net
    test_nets: list[Net]
    """They share the train net's weights. Only the first rank has any."""
    transfers: list[Transfer]
    """What each file of `weights` did for the train net."""
    observers: list[Observer]
    look_interval: int
    """How often the loss is read, and the ranks agree on stopping. On a GPU that means waiting for it."""

    def __init__(
        self,
        prototxt: StrPath | Message,
        *,
        device: str | torch.device = "cpu",
        precision: str = "fp32",
        level: int | None = None,
        stages: Iterable[str] = (),
        weights: Sequence[StrPath] | None = None,
        reinit_mismatched: bool = False,
        tuned: bool = True,
        registry: Registry | None = None,
        net_class: type[Net] = Net,
    ) -> None:
        message = prototxt if isinstance(prototxt, Message) else read_prototxt(prototxt)
        self._message, self.params = message, (params := read_params(message))
        self.ranks = Ranks(device := find_target(device, precision).device)
        if params.snapshot and self.ranks.leads:
            self.snapshot_names.check_writable()
        train, tests = nets.train_source(message, params, level, stages), nets.test_sources(message, params)

        # All ranks shuffle their data alike, but each drops out on its own.
        seed = self._common_seed()
        options = {"device": device, "precision": precision, "tuned": tuned, "registry": registry}
        self.net = train.build(net_class, **options)
        self.test_nets = [source.build(net_class, **options) for source in tests] if self.ranks.leads else []
        if not self.ranks.leads:
            torch.manual_seed(seed + self.ranks.rank)
        if weights is None:
            names = (name.strip() for listed in params.weights for name in listed.split(","))
            weights = [find_path(name, message.place) for name in names if name]
        self.transfers = [transfer(path, self._nets, reinit_mismatched=reinit_mismatched) for path in weights]
        for net in self.test_nets:
            net.share_weights(self.net)

        self.iteration, self.observers = 0, []
        self.look_interval = 1 if device.type == "cpu" else 20
        self._updater, self._watch = Updater(self.net, params.rule), LossWatch(self.net, params.average_loss)
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self._steps_taken = 0
        self._saved_at: int | None = None
        self._broadcast = self._stop_requested = self._snapshot_requested = self.stopped = False

    @property
    def snapshot_names(self) -> snapshots.SnapshotNames:
        return snapshots.SnapshotNames.of(self._message, self.params)

    @property
    def rate(self) -> float:
        """The learning rate of the coming update."""
        steps = rates.steps_taken(self.params, self.iteration, self._steps_taken)
        return rates.rate(self.params, self.iteration, steps)

    @property
    def loss(self) -> float:
        """Averaged over the last `average_loss` iterations, and over the ranks."""
        return self._watch.look(self.params.iter_size)

    def add_callback(self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]) -> None:
        """In each iteration, the first is called before the forward pass and the second before the update."""
        self._callbacks.append((on_start, on_gradients_ready))

    def request(self, *, snapshot: bool = False, stop: bool = False) -> None:
        """Has the running `step` or `solve` do this between two iterations. Safe in a signal handler or a thread."""
        self._snapshot_requested |= snapshot
        self._stop_requested |= stop

    def step(self, iterations: int = 1) -> None:
        """Trains, and tests and snapshots when those are due. Raises `DivergenceError` if the loss is not finite."""
        if not self._broadcast:  # only now, since the caller may have loaded weights meanwhile
            self.ranks.broadcast([blob.data for blob in self.net.weights.values()])
            self._broadcast = True
        self._follow_weights()
        self.stopped = False
        for _ in range(iterations):
            if self._due(self.params.test_interval) and (self.iteration or self.params.test_initialization):
                self.test()
            self._iterate()
            self._between_iterations()
            if self.stopped:
                break

    def solve(self) -> None:
        """Trains up to `max_iter`, and ends with a snapshot and a test, as Caffe does."""
        params = self.params
        if params.snapshot_after_train and self.ranks.leads:
            self.snapshot_names.check_writable()
        self._tell(lambda observer: observer.started(self))
        self.step(params.max_iter - self.iteration)
        self._watch.look(params.iter_size)
        if params.snapshot_after_train and self._saved_at != self.iteration:
            self.snapshot()
        if not self.stopped and self.ranks.leads:
            if self._due(params.display):
                self.net.forward()
                self._tell(lambda observer: observer.ended(self.iteration, float(self.net.loss)))
            if self._due(params.test_interval):
                self.test()
        self._tell(lambda observer: observer.finished(early=self.stopped))

    def apply_update(self) -> None:
        """Updates the weights from their diffs, leaves the updates there, and counts an iteration."""
        with uninterrupted():
            self._follow_weights()
            self._updater.apply(self.params, self.iteration, self.rate, self._watch.healthy)
            self._steps_taken = rates.steps_taken(self.params, self.iteration, self._steps_taken)
            self.iteration += 1

    def test(self) -> list[TestResult]:
        """Runs each test net for its `test_iter` batches."""
        self._watch.look(self.params.iter_size)
        return [self._test(index) for index in range(len(self.test_nets))]

    def snapshot(self) -> Path:
        """Writes the weights and the solver's state, and returns the state's path. Every rank must call it."""
        self._watch.look(self.params.iter_size)
        refuse_bad_weights(self.net, self.iteration)
        weights, path = self.snapshot_names.weights(self.iteration), self.snapshot_names.state(self.iteration)
        bookmarks = self.ranks.gather(Bookmark.of(self._nets).to_bytes())
        if self.ranks.leads:
            history = [tensor.cpu().numpy() for tensor in self._updater.history]
            # The state gets its name last, so there is never one without its weights.
            with replacing(path) as temporary:
                write_state(temporary, SolverState(self.iteration, str(weights), self._steps_taken, history, bookmarks))
                self.net.save_weights(weights, diffs=self.params.snapshot_diff)
        self._saved_at = self.iteration
        self._tell(lambda observer: observer.snapshotted(weights, path))
        return path

    def restore(self, path: StrPath) -> None:
        """Carries on from a `.solverstate`. One of BVLC's holds no data positions, so it leaves those alone."""
        state, place = read_state(path), Place(os.fspath(path))
        snapshots.check_history(state, self._updater.history, path)
        with _blaming(place):
            bookmarks = list(map(Bookmark.from_bytes, state.bookmarks))
        if state.learned_net and (unset := self.net.load_weights(snapshots.find_weights(state, path)).unset):
            raise WeightsError(f"its weights lack {quote_all(unset)}; was it written for another net?", place)
        for tensor, array in zip(self._updater.history, state.history, strict=True):
            tensor.copy_(torch.from_numpy(array).reshape(tensor.shape))
        if bookmarks:
            with _blaming(place):
                rank = self.ranks.rank
                bookmarks[rank % len(bookmarks)].apply(self._nets, generators=rank < len(bookmarks))
        self.iteration, self._steps_taken = state.iteration, state.current_step
        self._watch = LossWatch(self.net, self.params.average_loss)
        self._saved_at = self.iteration if self.snapshot_names.state(self.iteration).exists() else None

    @property
    def _nets(self) -> list[Net]:
        return [self.net, *self.test_nets]

    def _common_seed(self) -> int:
        seed = self.params.random_seed
        if self.ranks.count > 1 and seed < 0:
            (seed,) = self.ranks.largest(int(torch.randint(1 << 62, ())))
        if seed >= 0:
            torch.manual_seed(seed)
        return seed

    def _follow_weights(self) -> None:
        """The caller may have had the train net take another's blobs, as two solvers of one GAN do."""
        if self._updater.blobs is not self.net.weights:
            self._updater.attach(self.net.weights)
            for net in self.test_nets:
                net.share_weights(self.net)

    def _iterate(self) -> None:
        net, passes = self.net, self.params.iter_size
        net.clear_diffs()
        for on_start, _ in self._callbacks:
            on_start()
        self._watch.before(self.iteration)
        losses: list[Tensor] = []
        for _ in range(passes):
            outputs = net.forward()
            losses.append(net.loss)
            net.backward()
        loss = losses[0] if passes == 1 else torch.stack(losses).mean()
        self.ranks.average([loss, *self._updater.diffs])
        self._watch.note(loss)
        if self._due(self.params.display):
            display = Display(self.iteration, self.loss, self.rate, scores_of(net, outputs))
            self._tell(lambda observer: observer.displayed(display))
        for _, on_gradients_ready in self._callbacks:
            on_gradients_ready()
        self.apply_update()

    def _between_iterations(self) -> None:
        snapshot, looks = self._due(self.params.snapshot), self._due(self.look_interval)
        if looks:
            loss = self.loss
            self._tell(lambda observer: observer.progressed(self.iteration, loss))
        if looks or self.ranks.count == 1:
            stop, requested = self.ranks.largest(self._stop_requested, self._snapshot_requested)
            if stop:
                self.stopped, self._stop_requested = True, False
            if requested:
                snapshot, self._snapshot_requested = True, False
        if snapshot:
            self.snapshot()

    def _test(self, index: int) -> TestResult:
        self._tell(lambda observer: observer.testing(self.iteration, index))
        result = TestResult(self.iteration, index, *evaluate(self.test_nets[index], self.params.test_iter[index]))
        self._tell(lambda observer: observer.tested(result))
        return result

    def _due(self, interval: int) -> bool:
        return interval > 0 and self.iteration % interval == 0

    def _tell(self, news: Callable[[Observer], None]) -> None:
        for observer in self.observers if self.ranks.leads else ():
            news(observer)


@contextmanager
def _blaming(place: Place) -> Iterator[None]:
    try:
        yield
    except CaffeError as error:
        raise error.at(place) from error.__cause__
