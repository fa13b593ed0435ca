"""Teaches an LSTM the Zen of Python, then has it finish lines a character at a time.

python examples/sequence/recite.py "Errors should" "Flat"
"""

import codecs
import contextlib
import io
import sys
from pathlib import Path

import torch

import caffe_core

PROTOTXT = Path(__file__).with_name("net.prototxt")
STEPS, STREAMS, ITERATIONS = 40, 16, 300
LONGEST_LINE = 100
NEWLINE = ord("\n")


def zen() -> str:
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return codecs.decode(this.s, "rot13").partition("\n\n")[2] + "\n"


def as_numbers(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode("ascii", "replace")))


def train(text: torch.Tensor) -> caffe_core.Net:
    """Each stream reads round and round the text from a place of its own, carrying its state from call to call."""
    net = caffe_core.Net(PROTOTXT, phase="train")
    for blob in net.weights.values():
        blob.data.grad = blob.diff
    optimiser = torch.optim.Adam([blob.data for blob in net.weights.values()], lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, ITERATIONS)
    places = torch.arange(STEPS)[:, None] + torch.randint(len(text), (STREAMS,))
    for iteration in range(1, ITERATIONS + 1):
        characters, following = text[places % len(text)], text[(places + 1) % len(text)]
        # cont is 0 where a line starts, which falls at another step in each stream.
        loss = net.forward(character=characters, cont=characters != NEWLINE, next=following)["loss"]
        net.clear_diffs()
        net.backward()
        optimiser.step()
        schedule.step()
        places += STEPS
        if iteration % 100 == 0:
            print(f"iteration {iteration}: loss {loss:.3f}", file=sys.stderr)
    return net


def finish(net: caffe_core.Net, line: str) -> str:
    """Feeds the line's beginning in one call, and then each chosen character in a call of its own."""
    fed = as_numbers("\n" + line)[:, None]
    while len(line) < LONGEST_LINE:
        fed = net.forward(character=fed, cont=fed != NEWLINE)["scores"][-1:].argmax(2)
        if fed == NEWLINE:
            break
        line += chr(int(fed))
    return line


if __name__ == "__main__":
    torch.manual_seed(0)
    reciter = caffe_core.Net(PROTOTXT)
    reciter.share_weights(train(as_numbers(zen())))
    for beginning in sys.argv[1:] or ["Beautiful", "Errors", "Namespaces"]:
        print(finish(reciter, beginning))
