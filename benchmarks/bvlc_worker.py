"""Runs under BVLC Caffe's Python 3.6: saves its outputs, then times as many passes as each line of input asks."""

import sys
import time

import numpy as np

import caffe

prototxt, weights, inputs_file, outputs_file, phase = sys.argv[1:]
net, inputs = caffe.Net(prototxt, getattr(caffe, phase), weights=weights), dict(np.load(inputs_file))
for name, array in inputs.items():
    net.blobs[name].reshape(*array.shape)
np.savez(outputs_file, **net.forward(**inputs))
print("ready", flush=True)
for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        tops = net.forward(**inputs)
        if phase == "TRAIN":
            for name, top in tops.items():
                net.blobs[name].diff[...] = top
            net.backward()
    print(time.perf_counter() - start, flush=True)
