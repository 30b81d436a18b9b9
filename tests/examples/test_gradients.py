"""The examples of `ge.grad`."""

import numpy as np
import pytest

from examples import fit_pendulum


def test_the_pendulum_is_found():
    np.testing.assert_allclose(fit_pendulum.main(), [1.3, 0.4], atol=0.01)


@pytest.mark.models
def test_the_digits_are_learnt():
    from examples import train_digits

    assert train_digits.main() > 0.95
    assert train_digits.step.cache_info().misses == 1
