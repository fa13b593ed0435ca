"""Runs a large batch on a CPU a few items at a time, so that its blobs stay in the cache and in reused memory."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import accumulate, groupby

import torch
from torch import Tensor

from caffe_core.net.graph import Node, Value
from caffe_core.net.plan import Plan, Step
from caffe_core.net.program import Program
from caffe_core.shapes import Shape
from caffe_core.traits import Activation, ChannelAffine, Identity, Sum

# The values in a slice's largest blob: for each thread, and at most. Past 32 MiB, glibc maps each block afresh.
_FOR_EACH_THREAD, _MOST = 2 << 20, 6 << 20


def itemwise_nodes(plain: Plan) -> set[Node]:
    return {
        node
        for step in plain
        for node in step.nodes
        if node.repeatable
        and (node.layer.itemwise or isinstance(plain.trait(step), Activation | ChannelAffine | Identity | Sum))
    }


def in_slices(program: Program, itemwise: Set[Node], shapes: Mapping[Value, Shape]) -> Program:
    """The program with one step for each stretch of itemwise ones. `shapes` are typical, and have no weights'."""
    item_sizes = {value: math.prod(shape[1:]) for value, shape in shapes.items() if len(shape) > 1}
    last_reads = {value: at for at, step in enumerate(program.steps) for value in step.inputs}
    last_reads.update(dict.fromkeys(program.results, len(program.steps)))

    def largest(step: Step) -> int:
        """Zero for a step that needs the whole batch."""
        blobs = [*step.outputs, *(value for value in step.inputs if value not in program.constants)]
        can_slice = step.nodes and itemwise >= set(step.nodes) and all(map(item_sizes.__contains__, blobs))
        return max(map(item_sizes.__getitem__, blobs)) if can_slice else 0

    steps, end = [], 0
    for size, stretch in _stretches(program.steps, list(map(largest, program.steps))):
        end += len(stretch)
        if not size:
            steps += stretch
            continue
        written = dict.fromkeys(value for step in stretch for value in step.outputs)
        read = dict.fromkeys(value for step in stretch for value in step.inputs)
        inputs = tuple(value for value in read if value not in written and value not in program.constants)
        outputs = tuple(value for value in written if last_reads.get(value, 0) >= end)
        growth = size / max(1, sum(map(item_sizes.__getitem__, inputs)))
        inner = Program(stretch, inputs, outputs, program.constants)
        steps.append(Step(partial(_run, inner, growth), inputs, outputs))
    return Program(steps, program.inputs, program.results, program.constants)


def _stretches(steps: Sequence[Step], sizes: Sequence[int]) -> Iterator[tuple[int, list[Step]]]:
    """Each with its largest item. One ends once items have shrunk for good, since late layers want more at a time."""
    for _, group in groupby(zip(sizes, steps, strict=True), lambda pair: pair[0] > 0):
        own_sizes, own_steps = zip(*group, strict=True)
        still_to_come, start = list(accumulate(own_sizes[::-1], max))[::-1], 0
        for at in range(1, len(own_steps) + 1):
            if at == len(own_steps) or 4 * still_to_come[at] < still_to_come[start]:
                yield still_to_come[start], list(own_steps[start:at])
                start = at


def _run(program: Program, growth: float, *inputs: Tensor) -> Iterable[Tensor]:
    room = min(_FOR_EACH_THREAD * torch.get_num_threads(), _MOST)
    count = math.ceil(growth * sum(map(Tensor.numel, inputs)) / room)
    if count < 2 or len(set(map(len, inputs))) > 1 or len(inputs[0]) < 2:
        return program(inputs)
    results = map(program, zip(*(tensor.chunk(count) for tensor in inputs), strict=True))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]
