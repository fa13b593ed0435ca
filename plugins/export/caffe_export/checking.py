"""Runs an ONNX model in ONNX Runtime, and compares it with the net that it came from."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor

from caffe_core import CaffeError, Net, Step
from caffe_export.errors import ExportError, gist
from caffe_export.naming import value_names
from caffe_export.sizes import Shapes

TOLERANCE = 1e-4
"""Of a blob's largest value."""

Arrays = Mapping[str, NDArray[np.float32]]


class Check:
    def __init__(self, net: Net, model: onnx.ModelProto) -> None:
        self._net, self._model, self._names = net, model, value_names(net.graph)
        self._session = _session(model)

    def largest_error(self, trials: Sequence[Shapes], examples: Arrays) -> float:
        """Relative, on inputs of each of these sizes. Raises `ExportError` if it is too large."""
        graph, errors = self._net.graph, []
        # Outputs alone can agree by chance: a detector finds nothing in noise, however it is broken.
        selects = any(node.layer.data_dependent for node in graph.nodes)
        for shapes in trials:
            inputs, expected = self._reference(shapes, examples)
            found = _run(self._session, inputs)
            error = max(_error(found[self._names[value]], expected[name]) for name, value in graph.outputs.items())
            if error <= TOLERANCE:
                errors.append(error)
            if error > TOLERANCE or selects or shapes is trials[0]:
                errors.append(self._layer_by_layer(inputs))
        return max(errors)

    def _reference(self, shapes: Shapes, examples: Arrays) -> tuple[Arrays, Mapping[str, Tensor]]:
        """Inputs, and the net's outputs for them. Noise is rounded for a net that reads it as indices."""
        random = np.random.default_rng(0)
        noise = {name: np.asarray(random.random(shape), np.float32) for name, shape in shapes.items()}
        given = {name: np.resize(array, shapes[name]) for name, array in examples.items()}
        try:
            return noise | given, self._fresh_net().forward(**noise | given)
        except CaffeError:
            whole = {name: array.round() for name, array in noise.items()} | given
            return whole, self._fresh_net().forward(**whole)

    def _layer_by_layer(self, inputs: Arrays) -> float:
        """Gives each layer the runtime's bottoms, and compares its tops.

        That finds a faulty layer. It also clears a sound model, in which rounding reordered two boxes or maxima.
        """
        net, found, errors = self._fresh_net(), _run(self._exposing_session, inputs), []
        names = value_names(net.graph)

        def compare(step: Step, tops: Sequence[Tensor]) -> list[Tensor]:
            theirs = [found.get(names.get(value, "")) for value in step.outputs]
            for array, top in zip(theirs, tops, strict=True):
                if array is None:  # it was fused into a later one
                    continue
                errors.append(_error(array, top))
                if errors[-1] > TOLERANCE:
                    how = f"shape {array.shape}, not {tuple(top.shape)}" if array.shape != top.shape else "other values"
                    raise ExportError(f"in ONNX Runtime this {step.nodes[0].type} gives {how}")
            return [top if array is None else torch.from_numpy(array) for array, top in zip(theirs, tops, strict=True)]

        with net.watch(compare, by_layer=True):
            net.forward(**inputs)
        return max(errors)

    @cached_property
    def _exposing_session(self) -> onnxruntime.InferenceSession:
        model = copy.deepcopy(self._model)
        made = {name for node in model.graph.node for name in node.output} - {top.name for top in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._names.values() if name in made)
        return _session(model)

    def _fresh_net(self) -> Net:
        """On the same weights and with no carried state, as the model has none. The caller's net is left alone."""
        net = copy.deepcopy(self._net, {id(blob): blob for blob in self._net.weights.values()})
        for node in net.layers:
            if state := node.layer.get_state():
                node.layer.set_state({name: 0 * value for name, value in state.items()})
        return net


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common class
        raise ExportError(f"ONNX Runtime refuses the model: {gist(error)}") from error


def _run(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    try:
        return dict(zip((top.name for top in session.get_outputs()), session.run(None, inputs), strict=True))
    except Exception as error:
        raise ExportError(f"ONNX Runtime cannot run the model: {gist(error)}") from error


def _error(found: NDArray[np.float32], top: Tensor) -> float:
    expected = top.detach().numpy()
    finite = np.isfinite(expected)
    if found.shape != expected.shape or not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    largest = np.abs(expected[finite]).max(initial=1e-6)
    return float(np.nan_to_num(np.abs(found[finite] - expected[finite]).max(initial=0) / largest, nan=math.inf))
