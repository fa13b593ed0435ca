"""Caffe's recurrent layers. Each is a plugin of its own, loaded when a net uses it."""
