"""A net as a `torch.nn.Module`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from caffe_core.errors import InputError, quote_all
from caffe_core.net.arithmetic import arithmetic
from caffe_core.net.gradients import free_flow
from caffe_core.net.graph import Graph, Value
from caffe_core.net.history import own_copy
from caffe_core.net.launch import launcher
from caffe_core.net.plan import Pass, Target
from caffe_core.net.planner import Planner
from caffe_core.net.program import Program
from caffe_core.net.runner import Runner
from caffe_core.net.variants import carry_state, variant_of
from caffe_core.snapshot import known_alias


@dataclass
class _Mode:
    """What the module needs in one phase on one device."""

    graph: Graph
    planner: Planner
    programs: dict[tuple[object, ...], Program]
    tuned: tuple[list[Tensor], Runner] | None = None


class NetModule(nn.Module):
    """Takes the net's inputs, in order or by name, and gives its output, or a dict if there are several.

    `net.params["conv1"][0]` is the parameter `conv1.0`, in the same memory until `.to()` moves it. A weight with
    `lr_mult: 0` needs no gradient, and statistics are buffers. `train()` and `eval()` switch the layers' phase.
    """

    def __init__(self, graph: Graph, weights: Mapping[Value, Tensor], target: Target, passes: Sequence[Pass]) -> None:
        super().__init__()
        self.training = graph.phase == "train"
        self._graph, self._precision, self._passes = graph, target.precision, passes
        self._modes: dict[tuple[bool, torch.device], _Mode] = {}
        self._latest: Graph = graph
        self._homes: dict[Value, tuple[nn.Module, str]] = {}
        for node in graph.nodes:
            holder = nn.Module()
            owned = {use.value: str(index) for index, use in enumerate(node.weights) if use.value not in self._homes}
            for value, index in owned.items():
                spec, self._homes[value] = graph.weights[value], (holder, index)
                known_alias(weights[value])
                if spec.learned:
                    holder.register_parameter(index, known_alias(nn.Parameter(weights[value], spec.lr_mult != 0)))
                else:
                    holder.register_buffer(index, known_alias(weights[value].detach()))
            if owned:
                self.add_module(self._free_name(node.name), holder)

    def forward(self, /, *inputs: Tensor, **named: Tensor) -> Tensor | dict[str, Tensor]:
        given = dict(zip(self._graph.inputs, inputs, strict=False), **named)
        if given.keys() != self._graph.inputs.keys() or len(given) != len(inputs) + len(named):
            raise InputError(f"the module takes one tensor for each of {quote_all(self._graph.inputs) or 'no inputs'}")
        weights = [getattr(holder, index) for holder, index in self._homes.values()]
        tensors = [given[name] for name in self._graph.inputs]
        device = next((tensor.device for tensor in (*weights, *tensors)), torch.device("cpu"))
        mode = self._mode(device)
        if torch.compiler.is_compiling():
            results: Sequence[Tensor] = self._program(mode, tensors, ())([*tensors, *weights])
        elif self.training or torch.is_grad_enabled() or not self._can_tune(tensors, weights):
            mode.planner.check_shapes(mode.planner.inputs, tuple(tensor.shape for tensor in tensors))
            with arithmetic(mode.planner.target):
                launch = launcher(self._program(mode, tensors, self._passes), mode.planner.target, capture=False)
                results = launch([*tensors, *weights], None)
        else:
            results = self._tuned(mode, tensors, weights)
        outputs = {name: top.contiguous() for name, top in zip(self._graph.outputs, results, strict=True)}
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_modes": {}}

    def _free_name(self, layer: str) -> str:
        name = layer.replace(".", "_") or "_"
        while hasattr(self, name):
            name += "_"
        return name

    def _mode(self, device: torch.device) -> _Mode:
        key = (self.training, device)
        if key not in self._modes:
            idle = "test" if self._graph.phase == "train" else self._graph.phase
            graph = variant_of(self._latest, "train" if self.training else idle, device)
            target = Target(device, "tf32" if self._precision == "tf32" else "fp32")
            self._modes[key] = _Mode(graph, Planner(graph, free_flow(graph), target), {})
        mode = self._modes[key]
        if self._latest is not mode.graph:
            carry_state(self._latest, mode.graph)
            self._latest = mode.graph
        return mode

    def _program(self, mode: _Mode, inputs: Sequence[Tensor], passes: Sequence[Pass]) -> Program:
        key = (bool(passes), *(tensor.ndim for tensor in inputs))
        if key not in mode.programs:
            mode.programs[key] = mode.planner.functional([tensor.shape for tensor in inputs], passes)
        return mode.programs[key]

    def _can_tune(self, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
        plain = all(
            type(tensor) in (Tensor, nn.Parameter) and tensor.dtype is torch.float32 for tensor in (*inputs, *weights)
        )
        return plain and not any(weight.is_inference() or weight.is_meta for weight in weights)

    def _tuned(self, mode: _Mode, inputs: Sequence[Tensor], weights: list[Tensor]) -> list[Tensor]:
        if mode.tuned is None or not all(map(Tensor.is_set_to, weights, mode.tuned[0])):
            with torch.inference_mode(False):
                held = [known_alias(weight.detach()) for weight in weights]
            planner, by_value = mode.planner, dict(zip(self._homes, held, strict=True))
            mode.tuned = held, Runner(mode.graph, planner.flow, by_value, planner.target, self._passes, records=False)
        with torch.inference_mode(False), torch.no_grad():
            run = mode.tuned[1].forward([tensor.detach() for tensor in inputs])
        return [own_copy(run.values[value]) for value in mode.graph.outputs.values()]
