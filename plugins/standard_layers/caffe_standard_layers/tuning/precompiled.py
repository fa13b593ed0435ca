"""Keeps oneDNN's kernel ready for a size that comes again.

torch's operators look that kernel up anew at every call, which takes 25 to 50 µs: more than most layers of a small
net. Only TorchScript's oneDNN Graph node holds on to one, and a call of that takes 5 µs. Making it takes 3 ms.

Those parts of torch are private, and only this module names them. So a kernel is used only once it has given the
same bits as the usual one, and a net's results do not depend on how often it has run.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from caffe_standard_layers.tuning.kernels import Kernel

Chain = tuple[tuple[Any, ...], ...]
"""Operators of torch's, each as its name and its arguments after the first. `...` stands for the next tensor."""

_MOST_KERNELS = 64

_jit: Any = torch._C


class Precompiler:
    """One step's. It serves only the first sizes, since oneDNN holds memory for each long after it is dropped."""

    def __init__(self) -> None:
        self._allowance = iter(range(_MOST_KERNELS))

    def once_repeated(self, usual: Kernel, chain: Chain, weights: Callable[[], Sequence[Tensor]] = tuple) -> Kernel:
        """`usual` at first, and from the third call on the chain, on the first input, the weights and other inputs.

        Nothing checks a call's tensors. They must be dense, and alike at every call in shape, type and order of axes.
        """
        if next(self._allowance, None) is None:
            return usual
        # By the number of threads, for which a kernel's scratch memory is laid out.
        called: set[int] = set()
        settled: dict[int, Kernel] = {}

        def run(*inputs: Tensor) -> Tensor:
            threads = torch.get_num_threads()
            if kernel := settled.get(threads):
                return kernel(*inputs)
            top = usual(*inputs)
            if threads in called:
                settled[threads] = _proven(usual, chain, weights(), inputs, top)
            called.add(threads)
            return top

        return run


class _Script:
    """A chain, compiled. Weights are arguments, repacked at each call: oneDNN would keep constants for ever."""

    def __init__(self, chain: Chain, inputs: Sequence[Tensor], top: Tensor) -> None:
        graph = _jit.Graph()
        node = graph.insertNode(graph.create("prim::oneDNNFusionGroup", [graph.addInput() for _ in inputs], 1))
        graph.registerOutput(node.g_("Subgraph", _graph_of(chain, inputs, top)).is_("output_layouts", [0]).output())
        # A function's executor erases the types in it, and with them the top's strides. So the node goes into an
        # inner function, which must outlive the outer, and is inlined only after that executor is made.
        self._inner = _jit._create_function_from_graph("inner", graph)
        names, unit = ", ".join(f"x{index}" for index in range(len(inputs))), _jit.CompilationUnit()
        unit.define(f"def outer({names}): return inner({names})\n", {"inner": self._inner}.get)
        self.run: Kernel = (outer := unit.find_function("outer"))
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            outer._debug_flush_compilation_cache()
        outer(*inputs)  # only profiles; the next call settles the plan


_scripts: WeakValueDictionary[Hashable, _Script] = WeakValueDictionary()


def _proven(usual: Kernel, chain: Chain, weights: Sequence[Tensor], inputs: Sequence[Tensor], top: Tensor) -> Kernel:
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in (*inputs, *weights)]
    key = (chain, torch.get_num_threads(), *layouts)

    def kernel(first: Tensor, *others: Tensor) -> Tensor:
        return script.run(first, *weights, *others)

    # The caller's inputs may be too plain, such as all zeros, to show a difference in rounding.
    generator = torch.Generator().manual_seed(0)
    trial = [torch.empty_like(tensor).uniform_(-1, 1, generator=generator) for tensor in inputs]
    try:
        script = _scripts[key] = _scripts.get(key) or _Script(chain, [trial[0], *weights, *trial[1:]], top)
        found = kernel(*trial)
    except (AttributeError, RuntimeError, TypeError):  # this torch differs, or oneDNN cannot fuse the chain
        return usual
    is_laid_out = found.is_contiguous(memory_format=torch.channels_last)
    return kernel if is_laid_out and found.equal(usual(*trial)) else usual


def _graph_of(chain: Chain, inputs: Sequence[Tensor], top: Tensor) -> Any:
    graph = _jit.Graph()
    for tensor in inputs:
        graph.addInput().inferTypeFrom(tensor)
    value = next(tensors := graph.inputs())
    for name, *settings in chain:
        constants = (list(each) if isinstance(each, tuple) else each for each in settings)
        arguments = [next(tensors) if each is ... else graph.insertConstant(each) for each in constants]
        value = graph.insertNode(graph.create(f"aten::{name}", [value, *arguments], 1)).output()
        value.inferTypeFrom(top)
    graph.registerOutput(value)
    return graph
