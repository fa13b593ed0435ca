"""What the processes of one run tell each other, through torch.distributed's default group."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed


class Ranks:
    """With no process group there is one rank, and every method is trivial."""

    def __init__(self, device: torch.device) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.count = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)
        self._device = device

    @property
    def leads(self) -> bool:
        """Whether this is the rank that tests, reports and writes snapshots."""
        return self.rank == 0

    def largest(self, *numbers: int) -> list[int]:
        """Of each number, over all ranks."""
        if self.count == 1:
            return list(numbers)
        together = torch.tensor(numbers, dtype=torch.int64, device=self._device)
        distributed.all_reduce(together, distributed.ReduceOp.MAX)
        return together.tolist()

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Overwrites the tensors with the leader's."""
        if self.count > 1 and tensors:
            flat = _flatten(tensors)
            distributed.broadcast(flat, 0)
            _unflatten(flat, tensors)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, and in one message."""
        if self.count > 1:
            flat = _flatten(tensors)
            distributed.all_reduce(flat)
            _unflatten(flat.div_(self.count), tensors)

    def gather(self, contents: bytes) -> list[bytes]:
        """Every rank's bytes. torch's own `gather_object` would unpickle."""
        if self.count == 1:
            return [contents]
        sizes = self.largest(*(len(contents) * (rank == self.rank) for rank in range(self.count)))
        mine = torch.frombuffer(bytearray(contents.ljust(max(sizes))), dtype=torch.uint8).to(self._device)
        parts = [torch.empty_like(mine) for _ in sizes]
        distributed.all_gather(parts, mine)
        return [part[:size].cpu().numpy().tobytes() for part, size in zip(parts, sizes, strict=True)]


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _unflatten(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    pieces = flat.split([tensor.numel() for tensor in tensors])
    torch._foreach_copy_(list(tensors), [piece.view(each.shape) for piece, each in zip(pieces, tensors, strict=True)])
