"""Writes wheels: of a model, and of installed packages, whole or cut down to some layer types."""
