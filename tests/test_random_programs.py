"""Random programs against plain NumPy. GE_TEST_SEEDS=1000:2000 runs another range of seeds."""

import itertools
import os

import numpy as np
import pytest

import ge
from tests.random_programs import Program, quietly

SEEDS = range(*map(int, os.environ.get("GE_TEST_SEEDS", "0:250").split(":")))


def assert_within(actual, expected, bound, name):
    expected = np.asarray(expected)
    assert type(actual) is np.ndarray, name
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind not in "biu":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    is_right = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if bound is not None:
        is_right |= abs(actual - expected) <= bound
    if len(wrong := np.argwhere(~is_right)):
        at = tuple(wrong[0].tolist())
        raise AssertionError(f"{name}{list(at)} is {actual[at]}, not {expected[at]}; {len(wrong)} elements differ")


def check_call(program, compiled, call):
    arguments = program.calls[call]
    expected = [np.array(result) for result in program.function(*arguments)]
    kept = {k: x.tobytes() for k, x in enumerate(arguments) if isinstance(x, np.ndarray) and k not in program.donated}
    results = compiled(*arguments)
    for value, actual, wanted in zip(program.outputs, results, expected, strict=True):
        assert_within(actual, wanted, value.errors and value.errors[call], f"in call {call}, {value}")
    assert all(arguments[k].tobytes() == before for k, before in kept.items()), "an argument was written to"
    pairs = [*itertools.combinations(results, 2), *itertools.product(results, [arguments[k] for k in kept])]
    assert not any(np.may_share_memory(a, b) for a, b in pairs), "a result shares its memory"


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_numpy(seed):
    program = Program(seed)
    print(f"# seed {seed}\n{program}", flush=True)  # shown on failure
    compiled = ge.jit(program.function, dynamic=program.dynamic, donate_argnums=program.donated)
    with quietly():
        for call in range(len(program.calls)):
            check_call(program, compiled, call)
    assert compiled.cache_info().misses == 1
