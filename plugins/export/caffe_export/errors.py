"""The refusal of an export."""

from caffe_core import CaffeError


class ExportError(CaffeError):
    """A net has no faithful form in ONNX."""


def gist(error: BaseException) -> str:
    """The first line of the first cause. torch wraps it in pages of advice for its own developers."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
