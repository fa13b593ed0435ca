"""Runs a case of files as people bring them."""

import re
from pathlib import Path

import numpy as np
import pytest

from caffe_core import CaffeError
from tests.corpus import assert_as_recorded, recorded_arrays, under

LONGEST_MESSAGE = 2000


def check_input(facts, use):
    """`use(facts, arrays)` does what the user would, and returns results under the keys of the recorded ones."""
    if recipe := facts.get("generate"):
        lines = (recipe["repeat"].replace("<i>", str(i)).replace("<i+1>", str(i + 1)) for i in range(recipe["count"]))
        Path(recipe["file"]).write_text(recipe["head"] + "".join(lines) + recipe["tail"], encoding="utf-8")
    arrays = recorded_arrays()
    if "words" in facts:
        with pytest.raises(CaffeError) as refusal:
            use(facts, arrays)
        _check_message(str(refusal.value), facts)
        return
    results = use(facts, arrays)
    assert len(arrays) > len(under(arrays, "in/"))
    for key, recorded in arrays.items():
        assert_as_recorded(results[key], recorded, key)


def in_layout(array, layout):
    if layout == "channels_last":
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    if layout == "reversed":
        return array[:, ::-1].copy()[:, ::-1]
    copy = array.copy()
    copy.flags.writeable = layout != "read_only"
    return copy


def _check_message(message, facts):
    assert len(message) <= LONGEST_MESSAGE
    if "at" in facts:
        file, first, last = facts["at"]
        assert any(f"{file}:{line}:" in message for line in range(first, last + 1)), message
    prose = re.sub(r"(?<=txt):\d+", "", message)
    spellings = (prose, re.sub(r"(?<=\d),(?=\d{3})", "", prose))
    for choices in facts["words"]:
        patterns = map(_as_word, [choices] if isinstance(choices, str) else choices)
        assert any(re.search(each, text, re.IGNORECASE) for each in patterns for text in spellings), (choices, message)


def _as_word(word):
    start = r"(?<!\d)" if word[0].isdigit() else "(?<![a-z])" if word[0].isalpha() else ""
    return start + re.escape(word) + (r"(?!\d)" if word[-1].isdigit() else "")
