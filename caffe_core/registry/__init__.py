"""Finds the plugin that provides a layer type, and loads no other."""
