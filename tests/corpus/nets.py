"""Runs a recorded case of a layer, a net or a whole model."""

import gc
import runpy
from pathlib import Path

import h5py

from caffe_core import Net
from tests.corpus import SHARED, assert_as_recorded, param, recorded_arrays, under


def check_net(facts, **options):
    """Checks every recorded array of the case in the working directory."""
    arrays, checked = recorded_arrays(), set()
    for key, result in _results(facts, arrays, options):
        assert_as_recorded(result, arrays[key], key, facts.get("tolerance", 1e-4))
        checked.add(key)
    fed = {key for key in arrays if key.split("/")["steps" in facts] in ("in", "out_diff")}
    assert checked
    assert checked | fed == set(arrays)


def _results(facts, arrays, options):
    weights, generated = Path(facts.get("weights_file", "weights.caffemodel")), {}
    if facts.get("weights") == "synthetic" or "inputs" in facts:
        synthetic = runpy.run_path(str(SHARED / "tools/synthetic_weights.py"))
        generated = {name: synthetic["sample_input"](name, shape) for name, shape in facts.get("inputs", {}).items()}
        if facts.get("weights") == "synthetic":
            synthetic["write"](facts["params"], weights)
    state = {key: facts[key] for key in ("phase", "level", "stages") if key in facts}
    net = Net("net.prototxt", weights if weights.exists() else None, **state, **options)
    weights.unlink(missing_ok=True)  # pytest keeps its folders, and some of these are half a gigabyte
    for prefix in [f"{step}/" for step in range(facts["steps"])] if "steps" in facts else [""]:
        for key, result in _step(net, facts, under(arrays, prefix), generated):
            yield prefix + key, result
    if "output_file" in facts:
        del net
        gc.collect()
        with h5py.File(facts["output_file"]) as written:
            yield from ((f"file/{name}", written[name][()]) for name in under(arrays, "file/"))


def _step(net, facts, arrays, generated):
    outputs = net.forward(**generated | under(arrays, "in/"))

    def blob(name):
        return outputs[name] if name in outputs else net.blobs[name].data

    yield from ((f"out/{name}", blob(name)) for name in under(arrays, "out/"))
    for name in under(arrays, "out_sample/"):
        assert list(blob(name).shape) == facts["shapes"][name]
        yield f"out_sample/{name}", blob(name).flatten()[:: facts["stride"][name]]
    if under(arrays, "in_diff/") or under(arrays, "param_diff/"):
        net.backward(**under(arrays, "out_diff/"))
    yield from ((f"in_diff/{name}", net.blobs[name].diff) for name in under(arrays, "in_diff/"))
    yield from ((f"param_diff/{name}", param(net, name).diff) for name in under(arrays, "param_diff/"))
    yield from ((f"param_after/{name}", param(net, name).data) for name in under(arrays, "param_after/"))
