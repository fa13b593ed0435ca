"""Runs under BVLC Caffe's Python 3.6: times as many solver steps as each line of input asks."""

import sys
import timeit

import caffe

solver = caffe.get_solver(sys.argv[1])
print("ready", flush=True)
for line in sys.stdin:
    print(timeit.timeit(lambda: solver.step(1), number=int(line)), flush=True)
