"""Times LSTM on a GPU in true fp32: without resets beside torch.nn.LSTM, and with them beside a loop over steps."""

import itertools

import torch
from torch import Tensor

import caffe_core
from benchmarks.cuda import set_torch_precision, waited_for
from benchmarks.recurrent import SIZES, Case
from benchmarks.timing import print_header, print_row, race, timer


def compare(case: Case) -> None:
    phase = "train" if case.backward else "test"
    net = caffe_core.Net(caffe_core.parse_prototxt(case.prototxt("Input")), phase=phase, device="cuda")
    with torch.device("cuda"):
        x, cont = (
            torch.randn(case.size[:3], requires_grad=True),
            (torch.rand(case.size[:2]) >= case.reset_chance).float(),
        )
        lstm, cell = torch.nn.LSTM(*case.size[2:]), torch.nn.LSTMCell(*case.size[2:])

    def ours() -> None:
        net.forward(x=x, cont=cont)
        if case.backward:
            net.backward()

    def loop() -> Tensor:
        h = c = x.new_zeros(case.size[1], case.size[3])
        outputs = []
        for step, carried in zip(x, cont[..., None], strict=True):
            h, c = cell(step, (carried * h, carried * c))
            outputs.append(h)
        return torch.stack(outputs)

    def theirs() -> None:
        with torch.set_grad_enabled(case.backward):
            y = loop() if case.reset_chance else lstm(x)[0]
        if case.backward:
            y.backward(torch.ones_like(y))

    times = race({"ours": timer(waited_for(ours)), "theirs": timer(waited_for(theirs))}, 5, seconds_per_turn=0.03)
    peer, passes = (
        "a loop, with resets" if case.reset_chance else "torch.nn.LSTM",
        "both" if case.backward else "forward",
    )
    print_row(peer, passes, case.size, times["theirs"], times["ours"], times["theirs"] / times["ours"])


def main() -> None:
    set_torch_precision("fp32")
    torch.manual_seed(0)
    print_header("Against", "Passes", "T, N, in, H", "Theirs, ms", "caffe-core, ms", "Times as fast")
    for reset_chance, backward, size in itertools.product((0, 0.1), (False, True), SIZES):
        compare(Case("LSTM", reset_chance, backward, size))


if __name__ == "__main__":
    main()
