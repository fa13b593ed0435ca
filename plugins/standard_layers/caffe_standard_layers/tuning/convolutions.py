"""Fuses each convolution with what follows it, and picks its kernel."""

import math
from functools import partial

from caffe_core import Plan, Shape, Step
from caffe_standard_layers.common.filtering import Filtering
from caffe_standard_layers.tuning import onednn, portable, row_sums, winograd
from caffe_standard_layers.tuning.epilogue import find_epilogue
from caffe_standard_layers.tuning.jobs import Filters
from caffe_standard_layers.tuning.kernels import BySize, Kernel

# Below this many multiply-adds, the cost of calling oneDNN outweighs its speed.
_SMALL = 1_000_000


def fuse_convolution(plan: Plan, step: Step, layer: Filtering) -> None:
    weights, shape = plan.weights(step), plan.shapes[step.nodes[0].bottoms[0]]
    if weights is None or len(step.outputs) > 1 or len(shape) != 4 or layer.params.axis % 4 != 1:
        return
    epilogue, params = find_epilogue(plan, step), layer.params
    bias = weights[1] if params.bias_term else None
    job = Filters(weights[0], bias, epilogue.affine, epilogue.activation, plan.target, params.geometry(2), params.group)
    plan.fuse(epilogue.steps, BySize(partial(_prepare, job)), epilogue.inputs, accepts_half=True)


def _prepare(job: Filters, shape: Shape) -> Kernel:
    if not shape[0] or any(job.geometry.overhang(shape[2:])) or not onednn.serves(job.target):
        return portable.convolution(job, shape)
    if job.is_pointwise and math.prod(shape) * len(job.weight) < _SMALL:
        return portable.pointwise(job, shape)
    if row_sums.serves(job.target) and winograd.pays(job, shape):
        return winograd.convolution(job, shape)
    return onednn.convolution(job, shape)
