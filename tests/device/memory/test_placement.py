import itertools
import random
import subprocess
import sys

import numpy as np
import pytest

import ge
from ge.device import plan_offsets
from ge.device.memory import placement
from ge.device.memory.placement import place


def height(sizes, conflicts, offsets):
    """Checks the offsets, too."""
    assert all(type(offset) is int and offset >= 0 for offset in offsets)
    tops = [offset + size for offset, size in zip(offsets, sizes, strict=True)]
    for a, others in enumerate(conflicts):
        assert all(max(offsets[a], offsets[b]) >= min(tops[a], tops[b]) for b in others)
    return max(tops, default=0)


def waste(buffers, seconds=None):
    """The checked height over the peak of live bytes."""
    starts, ends, sizes = np.array(buffers).T
    together = np.maximum.outer(starts, starts) < np.minimum.outer(ends, ends)
    np.fill_diagonal(together, False)
    peak = max(sizes[(starts <= moment) & (moment < ends)].sum() for moment in starts)
    return height(sizes.tolist(), map(np.flatnonzero, together), plan_offsets(buffers, seconds)) / peak


def random_graph(seed, count, density):
    chance = random.Random(seed)
    conflicts = [[] for _ in range(count)]
    for a, b in itertools.combinations(range(count), 2):
        if chance.random() < density:
            conflicts[a].append(b)
            conflicts[b].append(a)
    return [64 * chance.randrange(12) for _ in range(count)], conflicts


class Network(list):
    def layer(self, size, *inputs):
        for item in inputs:
            self[item][1] = len(self) + 1
        self.append([len(self), len(self) + 1, size])
        return len(self) - 1


def dense_net(layer):
    channels, area = 64, 56 * 56
    x = layer(area * channels)
    for depth in (6, 12, 24, 16):
        for _ in range(depth):
            grown = layer(area * 32, layer(area * 128, layer(area * channels, x)))
            channels += 32
            x = layer(area * channels, x, grown)
        channels //= 2
        x = layer(area // 4 * channels, layer(area * channels, x))
        area //= 4


def u_net(layer):
    def convolve_twice(x, side, channels):
        return layer((side - 4) ** 2 * channels, layer((side - 2) ** 2 * channels, x)), side - 4

    x, side = convolve_twice(layer(572 * 572), 572, 64)
    skips = []
    for channels in (64, 128, 256, 512):
        skips.append((x, channels))
        x, side = convolve_twice(layer((side // 2) ** 2 * channels, x), side // 2, 2 * channels)
    for skip, channels in reversed(skips):
        area = (2 * side) ** 2
        x, side = convolve_twice(layer(2 * area * channels, layer(area * channels, x), skip), 2 * side, channels)


def transformer(layer, tokens=197):
    hidden, scores, wide = tokens * 768, 12 * tokens * tokens, tokens * 2048
    mask, x = layer(tokens * tokens), layer(hidden)
    for _ in range(48):
        normed = layer(hidden, x)
        q, k, v = (layer(hidden, normed) for _ in range(3))
        x = layer(hidden, layer(hidden, layer(scores, layer(scores, q, k), mask), v), x)
        normed = layer(hidden, x)
        x = layer(hidden, layer(wide, layer(wide, normed), layer(wide, normed)), x)


def randomly_wired(layer):
    chance = random.Random(0)
    layer(1)
    for item in range(1, 500):
        layer(chance.randint(1, 64), *(max(0, item - chance.randint(1, 10)) for _ in range(2)))


def cut_rectangle(seed, pieces):
    """Buffers that fill their peak at every moment, so that a perfect plan exists and has no gap."""
    chance = random.Random(seed)
    buffers = [(0, 1000, 1000)]
    while len(buffers) < pieces:
        start, end, size = buffers.pop(max(range(len(buffers)), key=lambda _: chance.random()))
        if chance.random() < 0.5 and end - start > 1:
            cut = chance.randrange(start + 1, end)
            buffers += [(start, cut, size), (cut, end, size)]
        else:
            cut = chance.randint(0, size)
            buffers += [(start, end, cut), (start, end, size - cut)]
    return buffers


@pytest.mark.parametrize("build", [dense_net, u_net, transformer, randomly_wired])
def test_networks_that_defeat_largest_first_reach_their_peak(build):
    network = Network()
    build(network.layer)
    assert waste(network, seconds=0) > 1.01
    assert waste(network) == 1


def test_perfect_packings_are_found():
    problems = [cut_rectangle(seed, 60) for seed in range(10)]
    assert max(waste(buffers, seconds=0) for buffers in problems) > 1.05
    assert [waste(buffers, seconds=60) for buffers in problems] == [1] * len(problems)


@pytest.mark.parametrize("density", [0.05, 0.2, 0.5, 0.9])
def test_any_conflict_graph_gets_valid_aligned_offsets_no_worse_than_largest_first(density):
    for seed in range(20):
        sizes, conflicts = random_graph(seed, 2 * seed, density)
        offsets = place(sizes, conflicts, 0)
        assert height(sizes, conflicts, offsets) <= height(sizes, conflicts, place(sizes, conflicts, 0, steps=0))
        assert all(offset % 64 == 0 for offset in offsets)


def test_small_graphs_reach_the_optimum_of_all_stacking_orders():
    def stacked(order):
        tops = {}
        for item in order:
            tops[item] = sizes[item] + max((tops.get(other, 0) for other in conflicts[item]), default=0)
        return max(tops.values())

    for seed in range(40):
        sizes, conflicts = random_graph(seed, 6, 0.5)
        best = min(map(stacked, itertools.permutations(range(6))))
        assert height(sizes, conflicts, place(sizes, conflicts, best, steps=2000)) == best


def test_branches_on_their_own_streams_reach_the_sum_of_their_peaks():
    chance = random.Random(0)
    branches, depth = 4, 12
    sizes = [chance.randint(1, 64) for _ in range(branches * depth)]
    items = range(len(sizes))
    conflicts = [[b for b in items if a // depth != b // depth or abs(a - b) == 1] for a in items]
    chains = np.reshape(sizes, (branches, depth))
    best = (chains[:, 1:] + chains[:, :-1]).max(axis=1).sum()
    assert height(sizes, conflicts, place(sizes, conflicts, 0, steps=0)) > best
    assert height(sizes, conflicts, place(sizes, conflicts, 0)) == best


def test_a_floor_out_of_reach_still_gives_a_gain():
    sizes, conflicts = random_graph(0, 100, 0.1)
    first, searched = (height(sizes, conflicts, place(sizes, conflicts, 0, steps)) for steps in (0, None))
    assert searched < 0.95 * first


def test_no_search_follows_a_first_try_that_reaches_the_floor(monkeypatch):
    monkeypatch.delattr(placement, "_Problem")
    assert set(plan_offsets([(k, k + 2, 64) for k in range(20_000)])) == {0, 64}


def test_another_process_finds_the_same_offsets():
    problem = (*random_graph(1, 40, 0.3), 0)
    code = f"from ge.device.memory.placement import place; print(place(*{problem}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(place(*problem))


def test_seconds_end_a_search_that_cannot_finish(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(placement.time, "monotonic", lambda: next(clock) / 100)
    assert waste(cut_rectangle(0, 300), seconds=1) > 1
    assert 100 < next(clock) < 120


@pytest.mark.parametrize(
    ("buffers", "offsets"),
    [
        ([], []),
        ([(0, 1, 8), (1, 2, 8), (2, 3, 8)], [0, 0, 0]),
        ([(0, 3, 0), (0, 3, 0)], [0, 0]),
        ([(0, 3, 8), (1, 1, 4), (1, 2, 0)], [0, 0, 0]),
        ([(1, 3, 4), (-5, 2, 8)], [8, 0]),
        (np.array([(0, 2, 200), (0, 2, 150), (0, 2, 100)], np.uint8), [0, 200, 350]),
        (iter([[0, 2, 2**70], [1, 2, 1]]), [0, 2**70]),
    ],
)
def test_edge_cases(buffers, offsets):
    found = ge.device.plan_offsets(buffers)
    assert found == offsets
    assert all(type(offset) is int for offset in found)


@pytest.mark.parametrize("scale", [2**40, 2**50, 2**70])
def test_huge_sizes_do_not_overflow(scale):
    sizes, conflicts = random_graph(0, 30, 0.3)
    sizes = [size // 64 * scale + item for item, size in enumerate(sizes)]
    assert height(sizes, conflicts, place(sizes, conflicts, 0)) < sum(sizes)


@pytest.mark.parametrize(
    ("buffers", "seconds", "message"),
    [
        (None, None, "must be a list"),
        ([0, 1, 8], None, "buffer 0 must be three integers"),
        ([(0, 1, 8), (0, 1)], None, "buffer 1 must be three integers"),
        ([(0, 1, 8.5)], None, "three integers"),
        ([(2, 1, 8)], None, "ends at 1, before its start at 2"),
        ([(0, 1, -8)], None, "negative size"),
        *(([], seconds, "seconds must be") for seconds in (-1, "1", float("nan"), float("inf"))),
    ],
)
def test_bad_input_is_named(buffers, seconds, message):
    with pytest.raises(ge.GEError, match=message):
        plan_offsets(buffers, seconds)
