"""The one executor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
        last_uses = {value: step for step in self.steps for value in (*step.inputs, *step.outputs)}
        slots = {value: slot for slot, value in enumerate(dict.fromkeys([*self.inputs, *last_uses, *self.results]))}
        for value in self.results:
            last_uses.pop(value, None)
        self._rest = [constants.get(value) for value in slots][len(self.inputs) :]
        self._result_slots = [slots[value] for value in self.results]
        self._code = [
            (
                step,
                step.run,
                [slots[value] for value in step.inputs],
                [slots[value] for value in step.outputs],
                [slots[value] for value in {*step.inputs, *step.outputs} if last_uses.get(value) is step],
            )
            for step in self.steps
        ]

    def __call__(self, inputs: Sequence[Any], watcher: Watcher | None = None) -> list[Any]:
        slots = [*inputs, *self._rest]
        fetch: Callable[[int], Any] = slots.__getitem__
        for step, run, reads, writes, frees in self._code:
            try:
                result = run(*map(fetch, reads))
                if isinstance(result, Tensor):
                    (slot,) = writes
                    slots[slot] = result
                else:
                    for slot, tensor in zip(writes, result, strict=True):
                        slots[slot] = tensor
                if watcher and step.nodes:
                    for slot, tensor in zip(writes, watcher(step, list(map(fetch, writes))) or (), strict=False):
                        slots[slot] = tensor
            except Exception as error:
                _blame(step, error)
                raise
            for slot in frees:
                slots[slot] = None
        return list(map(fetch, self._result_slots))


def _blame(step: Step, error: Exception) -> None:
    if step.nodes and isinstance(error, CaffeError):
        error.at(step.nodes[0].place)
    elif step.nodes:
        error.add_note(f"while running {step.nodes[0].place}")
