"""Subcommands of `caffe`. They import torch only when they run."""
