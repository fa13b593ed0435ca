"""Tests of the core and of all packages together, and helpers that the plugins' tests share."""
