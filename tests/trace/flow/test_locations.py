"""Results share memory as NumPy's do, even where only a run can tell which."""

import numpy as np
import pytest

import ge
from ge.trace.flow.locations import Locations
from tests.trace.flow.staging import staged
from tests.trace.state import twins


def stored_twice(x, steps):
    first, second = x + 1, x + 2
    for _ in range(steps):
        first = second = np.sin(first) + second
    return first, second


def stored_twice_until(x, steps):
    first, second = x + 1, x + 2
    while first.sum() < steps * 10:
        first = second = first + second
    return first, second


def best_so_far(x, steps):
    best = x = x + 1
    for _ in range(steps):
        x = x + np.sin(x) + 0.3
        if x.sum() < 12:
            best = x
    return x, best, best[1:]


def best_row(x, steps):
    population, best, score = np.outer(x, x) + 1, None, -np.inf
    for step in range(steps):
        population = np.sin(population + step)
        row = population[population.sum(1).argmax()]
        if row.sum() > score:
            best, score = row, row.sum()
    return population, best


def trajectory(x, steps):
    states = []
    for step in range(steps):
        x = np.sin(x) + step
        states.append(x)
    return x, states


def chain_that_repeats_a_rejected_step(x, steps):
    chain = [x + 1]
    for step in range(steps):
        proposal = np.sin(chain[-1] + step)
        chain.append(proposal if proposal.sum() > 0 else chain[-1])
    return chain


def overlapping_parts_of_each_state(x, steps):
    heads, odds = [], []
    for step in range(steps):
        state = np.r_[x, x] + step
        heads.append(state[:4])
        odds.append(state[::-2])
    return heads, odds


def views_of_views(x, steps):
    grid = np.outer(x, x + 1)
    other = grid.T
    for step in range(steps):
        for _ in range(step % 4):
            if grid[0, 0] > 0.2:
                other = grid[::-1]
            grid = np.sin(grid + 1 + step)
        if step % 2:
            grid = other.T
    return grid, other


def appended_by_an_inner_loop(x, steps):
    items = []
    for step in range(steps):
        item = x + step
        for _ in range(step % 3):
            items.append(item)
    return items


def plain_array_in_two_places(x, steps):
    if x.sum() * steps > 37:
        first = second = np.zeros(3)
    else:
        first, second = x + 1, x + 2
    return first, second


def calls(function):
    def program(jit):
        run = jit(function)
        for steps in (12, 13, 14, 15):  # by the third, it is an input
            yield run(np.arange(3.0), steps)

    return program


@pytest.mark.parametrize(
    "function",
    [
        stored_twice,
        stored_twice_until,
        best_so_far,
        best_row,
        trajectory,
        chain_that_repeats_a_rejected_step,
        overlapping_parts_of_each_state,
        views_of_views,
        appended_by_an_inner_loop,
        plain_array_in_two_places,
    ],
)
def test_results_share_memory_as_numpys_do(function):
    staged(calls(function), compilations=3)()


@pytest.mark.parametrize("function", [stored_twice, stored_twice_until, best_so_far])
def test_after_no_step_or_one(function):
    def program(jit):
        run = jit(function)
        for steps in (12, 13, 0, 1):
            yield run(np.arange(3.0), steps)

    twins.check(program)


@twins.twins
def test_an_update_reaches_a_plain_array_that_a_branch_puts_in_two_places(jit):
    @jit
    def f(x, steps):
        first, second = plain_array_in_two_places(x, steps)
        first += 1
        return second

    for steps in (12, 13):
        yield f(np.arange(3.0), steps)


@twins.twins
def test_a_result_that_may_be_a_part_of_a_complex_one(jit):
    @jit
    def f(z):
        z, best = z + 1, z.real + 1
        for _ in range(12):
            z = z * 0.9j
            if z.real.sum() > 0:
                best = z.real
        return z, best

    yield f(np.arange(3.0) + 1j)


def test_results_that_cannot_share_memory_cost_nothing(monkeypatch):
    def f(x):
        x, best = best_so_far(x, 20)[:2]
        return best, [x + step for step in range(3)], trajectory(x + 1, 20)[1]

    monkeypatch.delattr(Locations, "meet")
    np.testing.assert_allclose(ge.jit(f)(np.arange(3.0))[0], f(np.arange(3.0))[0])
