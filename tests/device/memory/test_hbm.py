"""The planner never gives two live buffers the same bytes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from ge.device.memory.hbm import Allocation, Arena, Lifetime
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import Symbol, evaluate

_SIZES = [lambda n, m: 1, lambda n, m: n, lambda n, m: m, lambda n, m: n * m, lambda n, m: n // 2 + m]

lifetimes = st.tuples(st.integers(0, 15), st.integers(0, 7)).map(lambda pair: Lifetime(pair[0], sum(pair)))
bindings = st.fixed_dictionaries({"n": st.integers(0, 200), "m": st.integers(0, 200)})


@given(st.lists(st.tuples(lifetimes, st.integers(0, 100), st.sampled_from(_SIZES)), max_size=12), bindings, bindings)
def test_a_plan_holds_for_other_sizes(drawn, typical, other):
    n, m = Symbol("n"), Symbol("m")
    arena = Arena.plan({Allocation(k, c * size(n, m)): life for k, (life, c, size) in enumerate(drawn)}, typical)
    assert sorted(allocation.slot for allocation in arena.allocations) == list(range(len(drawn)))
    for sizes in (typical, other):
        offsets, total = arena.layout(sizes)
        stacked = [drawn[allocation.slot] for allocation in arena.allocations]
        placed = [(life, at, at + c * size(**sizes)) for (life, c, size), at in zip(stacked, offsets, strict=True)]
        assert all(low >= 0 and low % ALIGNMENT == 0 and high <= total for _, low, high in placed)
        for (a, *first), (b, *second) in itertools.combinations(placed, 2):
            live_together = max(a.first, b.first) <= min(a.last, b.last)
            assert not (live_together and max(first[0], second[0]) < min(first[1], second[1]))


def test_a_chain_needs_two_buffers():
    arena = Arena.plan({Allocation(k, 64): Lifetime(k, k + 1) for k in range(100)}, {})
    assert arena.layout({})[1] == 128


def test_sizes_far_from_the_typical_get_a_tight_plan_too():
    n = Symbol("n")
    sizes = [64 * n, 64 * n, n * n, 64 * n, 256 * n, 64 * n]
    lives = [(0, 3), (1, 2), (2, 3), (3, 5), (4, 5), (5, 6)]
    buffers = {
        Allocation(k, 64 * size): Lifetime(*life) for k, (size, life) in enumerate(zip(sizes, lives, strict=True))
    }
    arena = Arena.plan(buffers, {"n": 1})
    for size in (16, 100, 1000, 5000):
        live = max(
            sum(evaluate(a.nbytes, {"n": size}) for a, x in buffers.items() if x.first <= t <= x.last) for t in range(7)
        )
        assert arena.layout({"n": size}).nbytes == live
