"""Timings beside peers. Run a module from the repository's root: `python -m benchmarks.inference --help`."""
