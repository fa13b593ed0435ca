"""Caffe's files, in and out."""
