"""The checker sees each kind of difference that it is there to see."""

import numpy as np
import pytest

from tests.trace.state.twins import check, ramp


@pytest.mark.parametrize(
    "differs",
    [
        lambda x, state, rng: x + 1e-6,
        lambda x, state, rng: x.astype(np.float32),
        lambda x, state, rng: x[:],
        lambda x, state, rng: x,
        lambda x, state, rng: state.append(1) or x.copy(),
        lambda x, state, rng: print() or x.copy(),
        lambda x, state, rng: rng.random() and x.copy(),
        lambda x, state, rng: np.random.rand() and x.copy(),
    ],
    ids=["value", "dtype", "memory", "identity", "state", "output", "generator", "global stream"],
)
def test_differences(differs):
    def program(jit):
        x, state, rng = ramp(), [], np.random.default_rng(0)
        yield x.copy() if jit(len) is len else differs(x, state, rng)

    with pytest.raises(AssertionError, match="at yield 0"):
        check(program)


def test_compilations_are_counted():
    def program(jit):
        yield jit(lambda x: x * 2)(ramp())

    with pytest.raises(AssertionError, match="1 compilations"):
        check(program, compilations=0)
