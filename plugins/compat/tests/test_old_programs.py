"""Whole programs give what they gave on BVLC Caffe 1.0."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from tests.corpus import assert_as_recorded, under

with np.load(Path(__file__).parent / "programs/recorded.npz") as stored:
    RECORDED = dict(stored)


@pytest.mark.parametrize("program", sorted({key.partition(":")[0] for key in RECORDED}))
def test_a_program_gives_the_results_of_bvlc_caffe(program):
    results, recorded = getattr(importlib.import_module("old_programs"), program)(), under(RECORDED, f"{program}:")
    assert results.keys() == recorded.keys()
    for name, expected in recorded.items():
        if name == "text":
            assert str(results[name]) == str(expected)
        else:
            assert_as_recorded(results[name], expected, name)
