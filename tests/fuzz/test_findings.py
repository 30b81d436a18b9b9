"""Each kind of fault that fuzzing has found, as a small case that does not depend on the generators."""

import numpy as np

import ge


def assert_agrees(function, *arguments, **options):
    np.testing.assert_array_equal(ge.jit(function, **options)(*arguments), function(*arguments), strict=True)


def test_a_reduction_that_is_the_same_for_every_row():
    assert_agrees(lambda x: np.broadcast_to(x, (3, 1000)).sum(axis=1), np.arange(1000, dtype=np.float32))
