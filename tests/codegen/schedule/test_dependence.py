"""Which loops may run their steps in any order, and what becomes of them."""

import numpy as np
import pytest

import ge
from ge.codegen.schedule import dependence


def own_element(a):
    for i in range(len(a)):
        a[i, 0] = a[i, 0] * 2 + a[i, 1]


def lower_from_upper(a):
    for i in range(len(a)):
        a[i, :i] = a[:i, i]


def odd_from_even(a):
    for i in range(len(a) // 2):
        a[2 * i + 1] = a[2 * i] + 1


def from_the_last_step(a):
    for i in range(1, len(a)):
        a[i] = a[i - 1] + 1


def from_the_next_step(a):
    for i in range(len(a) - 1):
        a[i] = a[i + 1] + 1


def from_the_mirror(a):
    for i in range(len(a)):
        a[i] = a[-1 - i] + 1


def through_an_index(a):
    for i in range(len(a)):
        a[a[i, 0] % 7, 1] += i


def into_one_row(a):
    for i in range(1, len(a)):
        a[0] = a[0] * 3 % 11 + a[i]


INDEPENDENT = own_element, lower_from_upper, odd_from_even
DEPENDENT = from_the_last_step, from_the_next_step, from_the_mirror, through_an_index, into_one_row


@pytest.mark.parametrize("kernel", [*INDEPENDENT, *DEPENDENT])
def test_steps_are_reordered_only_if_none_touches_what_another_writes(kernel, monkeypatch):
    verdicts, analyse = set(), dependence.has_independent_steps
    monkeypatch.setattr(dependence, "has_independent_steps", lambda loop: verdicts.add(x := analyse(loop)) or x)
    wanted = np.random.default_rng(0).integers(0, 99, (400, 400))
    ge.jit(kernel)(got := wanted.copy())
    kernel(wanted)
    np.testing.assert_array_equal(got, wanted)
    assert (True in verdicts) == (kernel in INDEPENDENT)


def test_a_loop_that_moves_into_its_kernel_keeps_its_roundings():
    def product(a, b, c):
        for i in range(len(a)):
            for k in range(len(b)):
                c[i] += a[i, k] * b[k]

    a, b, wanted = np.random.default_rng(0).normal(size=(3, 70, 70)).astype(np.float32)
    ge.jit(product)(a, b, got := wanted.copy())
    product(a, b, wanted)
    np.testing.assert_array_equal(got, wanted)
