"""BVLC Caffe's compute and loss layers, one plugin module each, and the passes that make them fast."""
