"""Checks that a layer keeps its contract with the net. They need no test framework."""

from caffe_core.testing.contract import check_layer

__all__ = ["check_layer"]
