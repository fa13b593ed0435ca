"""The `caffe` command.

Plugins that add subcommands may use `options`, `terminal`, `images` and `preprocessing`. The first two do not
import torch.
"""
