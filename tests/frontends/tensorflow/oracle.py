"""Checking the importer against TensorFlow itself. Only tests with the `models` marker import this."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ge.frontends.choice import open_model
from ge.ops.core.interpreter import interpret

__all__ = ["assert_close", "check", "frozen", "keras", "tf"]


def frozen(concrete, **settings):
    return convert_variables_to_constants_v2(concrete, **settings).graph.as_graph_def()


def assert_close(actual, expected, tolerance=1e-5):
    """Within `tolerance` of the largest finite output."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            limit = 1e-2 if ours.dtype.itemsize == 2 else tolerance
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            np.testing.assert_allclose(ours, theirs, 0, limit * np.abs(theirs[np.isfinite(theirs)]).max(initial=0))


def check(source, inputs, expected, tolerance=1e-5, **options):
    """Import `source` and interpret it. `inputs` go by name."""
    graph = open_model(source, options, "check")[0].graph()
    assert_close(interpret(graph, [inputs[value.node.name] for value in graph.inputs]), expected, tolerance)
    return graph
