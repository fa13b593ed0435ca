"""Triton kernels on channels-last images. Import one only where `caffe_core.triton_serves`."""
