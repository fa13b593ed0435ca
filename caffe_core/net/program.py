"""The one executor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from torch import Tensor

from caffe_core.errors import CaffeError
from caffe_core.net.graph import Value
from caffe_core.net.plan import Step

Watcher = Callable[[Step, Sequence[Tensor]], Sequence[Tensor] | None]
"""Called after each step that stands for layers, with the step and its outputs. It may return others."""


class Program:
    """Steps made ready to run: each value has a numbered slot, emptied once its last reader is done.

    A call keeps its values to itself, so any number of threads may share a program.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        inputs: Iterable[Value],
        results: Iterable[Value],
        constants: Mapping[Value, Tensor],
    ) -> None:
        self.steps, self.inputs, self.results = tuple(steps), tuple(inputs), tuple(dict.fromkeys(results))
        self.constants = constants
        last_uses = {value: step for step in self.steps for value in (*step.inputs, *step.outputs)}
        slots = {value: slot for slot, value in enumerate(dict.fromkeys([*self.inputs, *last_uses, *self.results]))}
        for value in self.results:
            last_uses.pop(value, None)
        self._rest = [constants.get(value) for value in slots][len(self.inputs) :]
        self._take_results = _reader([slots[value] for value in self.results])
        self._code = [
            (
                step,
                step.run,
                _reader([slots[value] for value in step.inputs]),
                tuple(slots[value] for value in step.outputs),
                tuple(slots[value] for value in {*step.inputs, *step.outputs} if last_uses.get(value) is step),
            )
            for step in self.steps
        ]

    def __call__(self, inputs: Sequence[Any], watcher: Watcher | None = None) -> Sequence[Any]:
        slots: list[Any] = [*inputs, *self._rest]
        for step, run, read, writes, frees in self._code:
            try:
                result = run(*read(slots))
                if isinstance(result, Tensor):
                    (slot,) = writes
                    slots[slot] = result
                else:
                    for slot, tensor in zip(writes, result, strict=True):
                        slots[slot] = tensor
                if watcher and step.nodes:
                    for slot, tensor in zip(writes, watcher(step, [slots[at] for at in writes]) or (), strict=False):
                        slots[slot] = tensor
            except Exception as error:
                _blame(step, error)
                raise
            for slot in frees:
                slots[slot] = None
        return self._take_results(slots)


def _reader(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """`itemgetter` gives a sequence only for several slots, or for a slice."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _blame(step: Step, error: Exception) -> None:
    if step.nodes and isinstance(error, CaffeError):
        error.at(step.nodes[0].place)
    elif step.nodes:
        error.add_note(f"while running {step.nodes[0].place}")
