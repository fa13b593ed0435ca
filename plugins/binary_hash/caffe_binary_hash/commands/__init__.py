"""`caffe index` and `caffe search`. They need the `cli` extra, and import torch only when they run."""
