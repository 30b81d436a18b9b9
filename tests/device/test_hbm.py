"""The planner never gives two live buffers the same bytes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from ge.device.hbm import Allocation, Arena, plan_offsets
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import Symbol

_SIZES = [lambda n, m: 1, lambda n, m: n, lambda n, m: m, lambda n, m: n * m, lambda n, m: n // 2 + m]

lifetimes = st.tuples(st.integers(0, 15), st.integers(1, 8)).map(lambda pair: (pair[0], sum(pair)))
bindings = st.fixed_dictionaries({"n": st.integers(0, 200), "m": st.integers(0, 200)})


def assert_disjoint(buffers, offsets):
    assert all(offset >= 0 for offset in offsets)
    for (a, first), (b, second) in itertools.combinations(zip(buffers, offsets, strict=True), 2):
        live_together = max(a[0], b[0]) < min(a[1], b[1])
        share_bytes = max(first, second) < min(first + a[2], second + b[2])
        assert not (live_together and share_bytes)


@given(st.lists(st.tuples(lifetimes, st.integers(0, 100)), max_size=25))
def test_planned_offsets_are_disjoint(drawn):
    buffers = [(*lifetime, size) for lifetime, size in drawn]
    offsets = plan_offsets(buffers)
    assert_disjoint(buffers, offsets)
    assert all(offset + b[2] <= sum(size for *_, size in buffers) for offset, b in zip(offsets, buffers, strict=True))


@given(st.lists(st.tuples(lifetimes, st.integers(0, 100), st.sampled_from(_SIZES)), max_size=25), bindings, bindings)
def test_a_plan_holds_for_other_sizes(drawn, typical, other):
    n, m = Symbol("n"), Symbol("m")
    arena = Arena.plan([Allocation(k, *life, c * size(n, m)) for k, (life, c, size) in enumerate(drawn)], typical)
    assert sorted(allocation.slot for allocation in arena.allocations) == list(range(len(drawn)))
    for sizes in (typical, other):
        stacked = [drawn[allocation.slot] for allocation in arena.allocations]
        buffers = [(*life, c * size(**sizes)) for life, c, size in stacked]
        offsets, total = arena.layout(sizes)
        assert_disjoint(buffers, offsets)
        assert all(
            offset % ALIGNMENT == 0 and offset + b[2] <= total for offset, b in zip(offsets, buffers, strict=True)
        )
        peak, everything = arena.demand(sizes)
        assert max(sum(size for start, end, size in buffers if start <= t < end) for t in range(25)) <= peak
        assert peak <= total <= everything


def test_a_lifetime_is_half_open():
    assert plan_offsets([(0, 1, 8), (1, 2, 8), (2, 3, 8)]) == [0, 0, 0]


def test_a_chain_needs_two_buffers():
    assert set(plan_offsets([(k, k + 2, 64) for k in range(100)])) == {0, 64}


def test_a_gap_is_filled():
    assert plan_offsets([(0, 2, 100), (1, 4, 50), (2, 4, 40), (2, 4, 30)]) == [0, 100, 0, 40]
