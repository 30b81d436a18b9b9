"""Which cases run where. `make test` leaves the heavy ones to `make test-models`."""

import importlib.util
import sys

import pytest

LACKS_ONNXRUNTIME = sys.version_info >= (3, 15) and not importlib.util.find_spec("onnxruntime")


def heavy(*values, id=None):
    return pytest.param(*values, id=id, marks=pytest.mark.models)


def sampled(values, every):
    """All of `values`, of which only one in `every` is not heavy."""
    return [heavy(value) if position % every else value for position, value in enumerate(values)]
