"""Which forks the host's threads share out."""

import pytest

from ge.device.runtime.forks import Balance
from ge.device.runtime.program import Load
from ge.graph import Symbol


def side_by_side(work, is_divisible=True):
    return [Load(task % 2, (), work, is_divisible) for task in range(40)]


def test_only_tasks_of_a_middling_size_pay():
    balance = Balance(side_by_side(Symbol("n") * 10))
    assert [balance.pays({"n": n}) for n in (10, 2000, 2001, 500_000, 2000)] == [False, True, True, False, True]


def test_large_tasks_pay_if_they_cannot_be_divided():
    assert Balance(side_by_side(5_000_000, is_divisible=False)).pays({})


def test_streams_that_take_turns_do_not_pay():
    loads = [Load(task % 2, (task - 1,) if task else (), 200_000, True) for task in range(40)]
    assert not Balance(loads).pays({})


@pytest.mark.parametrize(("work", "pays"), [(4_000, False), (40_000, True)])
def test_side_tasks_must_outweigh_their_events(work, pays):
    steps = ([Load(0, (), 50_000, True), Load(1, (2 * step,), work, True)] for step in range(40))
    assert Balance([load for step in steps for load in step]).pays({}) == pays
