"""For `precision="int8"`: does the products on bytes, and keeps values as bytes from one product to the next."""

from functools import partial

from torch import Tensor

from caffe_core import Pass, Plan, Selection, Shape, Stage, Step, Value
from caffe_standard_layers.tuning import onednn, portable
from caffe_standard_layers.tuning.bytes import Coding, Codings
from caffe_standard_layers.tuning.jobs import Filters, Fused, Product
from caffe_standard_layers.tuning.kernels import BySize, Kernel

# A smaller inner product takes no time, and is often the last layer, where rounding costs the most.
_FEWEST_WEIGHTS = 1_000_000


def _quantise(plan: Plan) -> None:
    if plan.target.precision != "int8" or not onednn.serves_bytes(plan.target):
        return
    jobs = {step: step.run.job for step in plan if isinstance(step.run, Fused)}
    jobs = {
        step: job for step, job in jobs.items() if isinstance(job, Filters) or job.weight.numel() >= _FEWEST_WEIGHTS
    }
    as_bytes = _kept_as_bytes(plan, jobs)
    for step, job in jobs.items():
        bottom, *residual = (as_bytes.get(value) or _coding(plan, [value]) for value in step.inputs)
        codings = Codings(bottom, residual[0] if residual else None, as_bytes.get(step.outputs[0]))
        plan.fuse([step], BySize(partial(_prepare, job, codings)), step.inputs)


def _kept_as_bytes(plan: Plan, jobs: dict[Step, Product]) -> dict[Value, Coding]:
    """The values that only products on bytes write and read, with nothing between but selections."""
    groups = {step.outputs[0]: [step.outputs[0]] for step in jobs}
    selections = {step for step in plan if isinstance(plan.trait(step), Selection)}
    # What a selection reads and writes must all have one coding.
    for step in filter(selections.__contains__, plan):
        group = list({member: None for value in (*step.inputs, *step.outputs) for member in groups.get(value, [value])})
        groups.update(dict.fromkeys(group, group))

    def qualifies(value: Value) -> bool:
        writer = plan.writer(value)
        written = writer in selections or (
            writer in jobs and onednn.can_write_bytes(jobs[writer], adds=len(writer.inputs) > 1)
        )
        read = all(reader in jobs or reader in selections for reader in plan.readers(value))
        return written and read and value not in plan.kept

    distinct = {id(group): group for group in groups.values()}.values()
    sound = (group for group in distinct if all(map(qualifies, group)))
    return {value: coding for group in sound for coding in [_coding(plan, group)] for value in group}


def _coding(plan: Plan, values: list[Value]) -> Coding:
    lows, highs = zip(*(plan.target.ranges[value] for value in values), strict=True)
    return Coding.covering(min(lows), max(highs))


def _prepare(job: Product, codings: Codings, shape: Shape) -> Kernel:
    if not isinstance(job, Filters):
        return (
            onednn.linear_on_bytes(job, codings, shape)
            if shape[0]
            else _in_floats(portable.linear(job, shape), codings)
        )
    if not shape[0] or not job.geometry.suits_torch(shape[2:]):
        return _in_floats(portable.convolution(job, shape), codings)
    return onednn.convolution_on_bytes(job, codings, shape)


def _in_floats(kernel: Kernel, codings: Codings) -> Kernel:
    def run(bottom: Tensor, *residual: Tensor) -> Tensor:
        top = kernel(
            codings.bottom.decode(bottom), *(codings.residual.decode(each) for each in residual if codings.residual)
        )
        return codings.top.encode(top) if codings.top else top

    return run


QUANTISE = Pass(_quantise, Stage.QUANTISE)
