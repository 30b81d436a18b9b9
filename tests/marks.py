"""Which of a test's cases `make test` runs. `make test-models` runs the others."""

import pytest


def heavy(*values, id=None):
    return pytest.param(*values, id=id, marks=pytest.mark.models)


def sampled(values, every):
    """All of `values`, of which only one in `every` is not heavy."""
    return [heavy(value) if position % every else value for position, value in enumerate(values)]
