import pytest

import caffe.io
from caffe_core import CaffeError


def test_an_unreadable_image_is_the_io_error_that_old_programs_catch(tmp_path):
    with pytest.raises(IOError, match=r"gone\.jpg: cannot read the image: No such file") as refusal:
        caffe.io.load_image(tmp_path / "gone.jpg")
    assert isinstance(refusal.value, CaffeError)
