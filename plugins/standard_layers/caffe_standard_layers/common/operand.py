"""How Scale and Bias line an operand up with the bottom: from `axis` on, not from the right as NumPy does."""

from pydantic import Field
from torch import Tensor

from caffe_core import Params, Shape, ShapeError, axis_of


class OperandParams(Params):
    block = "operand_param"

    axis: int = Field(1, description="The bottom's axis that the operand's first axis lines up with.")
    num_axes: int = Field(1, ge=-1, description="How many axes a learned operand covers; -1 is all from `axis` on.")

    def operand_shape(self, bottom: Shape, given: Shape | None) -> Shape:
        """The shape of the second bottom, checked, or else of the learned operand."""
        if given == () or (given is None and self.num_axes == 0):
            return ()
        covered = bottom[axis_of(bottom, self.axis) :]
        if given is None:
            if self.num_axes > len(covered):
                raise ShapeError(f"num_axes {self.num_axes} from axis {self.axis} runs past a bottom of shape {bottom}")
            return covered if self.num_axes == -1 else covered[: self.num_axes]
        if given != covered[: len(given)]:
            raise ShapeError(
                f"the second bottom has shape {given}, but from axis {self.axis} on the first, of shape {bottom}, "
                f"has {covered[: len(given)]}; check axis"
            )
        return given

    def lined_up(self, operand: Tensor, bottom: Tensor) -> Tensor:
        if not operand.ndim:
            return operand
        return operand.reshape(*operand.shape, *(1,) * (bottom.ndim - self.axis % bottom.ndim - operand.ndim))

    def is_per_channel(self, operand: Tensor, rank: int) -> bool:
        return operand.ndim == 0 or (operand.ndim == 1 and self.axis % rank == 1)
