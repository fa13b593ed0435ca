"""The layers and fields that Caffe's forks added. Each module is a plugin of its own."""
