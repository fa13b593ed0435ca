"""The `caffe` command.

Plugins that add subcommands may use `options`, `groups`, `models` and `terminal`, which do not import torch, and
`images`, `batches` and `job` to run a net on files.
"""
