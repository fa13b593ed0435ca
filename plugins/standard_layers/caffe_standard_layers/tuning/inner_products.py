"""Fuses each inner product with what follows it, and picks its kernel."""

from caffe_core import Plan, Shape, Step
from caffe_standard_layers.tuning import onednn, portable, row_sums
from caffe_standard_layers.tuning.epilogue import find_epilogue
from caffe_standard_layers.tuning.jobs import Fused, Product
from caffe_standard_layers.tuning.kernels import Kernel

# Below this many multiply-adds, the cost of calling a better kernel outweighs its speed.
_SMALL = 1_000_000


def fuse_inner_product(plan: Plan, step: Step, transposed: bool) -> None:
    weights = plan.weights(step)
    if weights is None or len(plan.shapes[step.outputs[0]]) != 2:
        return
    epilogue = find_epilogue(plan, step, sums=False)
    matrix, bias = weights[0].T if transposed else weights[0], weights[1] if weights[1:] else None
    job = Product(matrix, bias, epilogue.affine, epilogue.activation, plan.target)
    plan.fuse(epilogue.steps, Fused(job, _prepare), epilogue.inputs, accepts_half=True)


def _prepare(job: Product, shape: Shape) -> Kernel:
    if shape[0] * job.weight.numel() < _SMALL:
        return portable.linear(job, shape)
    if shape[0] == 1 and row_sums.serves(job.target):
        return row_sums.linear(job, shape)
    return onednn.linear(job, shape) if onednn.serves(job.target) else portable.linear(job, shape)
