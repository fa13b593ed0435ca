"""A command's run over its files, as the user sees it: what is done to them, how far it is, and which failed."""

from collections.abc import Callable, Sequence
from pathlib import Path

from caffe_cli import terminal
from caffe_cli.arrays import is_array
from caffe_cli.batches import SAMPLES, Batches, Result
from caffe_cli.groups import ImageOptions
from caffe_cli.heap import never_shrink_the_heap
from caffe_cli.preprocessing import Preprocessing
from caffe_core import CaffeError, quote


class Job:
    def __init__(self, batches: Batches, paths: Sequence[Path], image_options: ImageOptions) -> None:
        """Makes ready for `paths`, and at int8 calibrates on them."""
        self.failures = 0
        self._batches, self._preprocessing = batches, None
        if not all(map(is_array, paths)):
            self._preprocessing = Preprocessing.from_options(batches.declared, **image_options.given)
            terminal.say(f"Preprocessing: {self._preprocessing}")
        if any(map(is_array, paths)):
            terminal.say("Preprocessing of arrays: none")
        if batches.net.precision == "int8":
            errors = batches.calibrate(paths[:: max(1, len(paths) // SAMPLES)], self._preprocessing)
            listed = ", ".join(f"{error:.1%} in {quote(name)}" for name, error in errors.items())
            terminal.say(f"Calibrated int8 on up to {SAMPLES} of the inputs, where it differs from fp32 by {listed}")

    def run(self, paths: Sequence[Path], activity: str, take: Callable[[Result], object]) -> None:
        """An input that has no result, or whose result `take` refuses, is reported and counted. The rest go on."""
        never_shrink_the_heap()
        positions = {path: position for position, path in enumerate(paths, 1)}
        with terminal.progress() as progress:
            task = progress.add_task(activity, total=len(paths))
            for result in self._batches.run(paths, self._preprocessing):
                try:
                    if isinstance(result, CaffeError):
                        raise result
                    progress.update(task, completed=positions[result.path])
                    take(result)
                except CaffeError as error:
                    self.failures += 1
                    terminal.report(error)
