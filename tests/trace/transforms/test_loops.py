"""Derivatives and batching through staged loops and branches, and updates in place."""

import numpy as np
import pytest

import ge
from ge.ops.transforms import batching, masking
from tests.trace.transforms.oracles import check_derivatives, check_vmap, compiled, interpreted


def stencil(u, k):
    u = u.copy()
    for _ in range(20):
        u[1:-1] += 0.1 * k[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2]) * np.tanh(u[1:-1])
    return u


def recurrence(x, y):
    x = x.copy()
    for i in range(1, len(x)):
        x[i] = np.sin(x[i - 1]) * y[i] + x[i]
    return x


def triangular(x, y):
    a = np.outer(x, y) + 9 * np.eye(len(x))
    for i in range(len(x)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
    return a


def branching(x, y):
    x, total = x.copy(), 0.0
    for i in range(len(x)):
        if x[i] > 0:
            x[i - 1] *= np.sqrt(x[i])
        elif y[i] > 0:
            continue
        else:
            total += np.log(-x[i]) * y[i]
        total *= 0.9
    return x, total


def newton(x, y):
    target, root, change = 1 + x * x + y * y, np.ones(len(x)), 1.0
    while change > 1e-13:
        step = (root - target / root) / 2
        root, change = root - step, np.sqrt(np.sum(step * step))
    return root


def early_exit(x, y):
    total = x[0] * 0
    for v, w in zip(x, y, strict=True):
        if v > 1:
            return total * w
        total = total * np.cos(v) + w
    return total


def inner_while(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        v = abs(x[i]) + 3
        while v > 0.7:
            v = v * 0.5 + 0.01 * y[i]
        out[i] = v
    return out


def history(x, y):
    states = []
    for _ in range(12):
        x = np.tanh(x * y + x[::-1])
        states.append(x.sum())
    return np.array(states)


def masks(x, y):
    x = x.copy()
    for _ in range(10):
        x[x > 0] = np.log(x[x > 0]) * y[0]
    return x, np.sqrt(y[y > 0]).sum()


def recurrent(x, y):
    w, h = np.outer(x, y) / 9, np.zeros((3, len(x)))
    for t in range(len(y)):
        h = np.tanh(h @ w + y[t] * np.arange(1, 4)[:, None])
    return h


def checkpointed(x, y):
    step = ge.checkpoint(lambda x: np.sin(x * y) + x[::-1] * 0.1)
    for _ in range(10):
        x = step(x)
    return step(x)


def functional(x, y):
    last, rows = ge.scan(lambda c, v: (np.sin(c * v) + c, c * v), x, y, reverse=True)
    _, halved = ge.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, np.cos(s[1]) * y), (0, last))
    return rows, ge.cond(x[0] > 0, lambda v: v * y, np.exp, halved)


def running(x, y):
    return np.cumprod(x * (np.arange(len(x)) != 2)), np.prod(y), np.maximum.accumulate(x)


PROGRAMS = [
    *(stencil, recurrence, triangular, branching, newton, early_exit, inner_while, history, masks),
    *(recurrent, checkpointed, functional, running),
]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)


def arguments(seed, size=10):
    return list(np.random.default_rng(seed).normal(size=(2, size)))


@each_program
def test_derivatives(program):
    check_derivatives(program, arguments(0), order=1)


@pytest.mark.models
@each_program
def test_second_derivatives(program):
    check_derivatives(program, arguments(1), tolerance=1e-5)


@each_program
@pytest.mark.parametrize("mapped", [(0, 1), (1,)])
def test_batching(program, mapped):
    check_vmap(program, [arguments(seed) for seed in range(3)], mapped=mapped)


@pytest.mark.models
@each_program
def test_either_order_of_gradient_and_batching(program):
    def scalar(x, y):
        results = program(x, y)
        return sum(np.sum(np.sin(part)) for part in (results if isinstance(results, tuple) else [results]))

    xs, ys = np.stack([arguments(seed) for seed in range(3)], 1)
    expected = np.stack([ge.grad(scalar, (0, 1))(x, y) for x, y in zip(xs, ys, strict=True)], 1)
    inside = ge.vmap(ge.grad(scalar, (0, 1)))(xs, ys)
    outside = ge.grad(lambda xs, ys: ge.vmap(scalar)(xs, ys).sum(), (0, 1))(xs, ys)
    np.testing.assert_allclose([inside, outside], [expected] * 2, 1e-8, 1e-10)


@pytest.mark.parametrize("program", [stencil, recurrence, masks, recurrent])
def test_symbolic_sizes(program):
    def scalar(x, y):
        return np.sum(np.sin(program(x, y)[0]))

    jitted = ge.jit(ge.grad(scalar), dynamic={"x": {0: "n"}, "y": {0: "n"}})
    for size in (9, 14, 11):
        np.testing.assert_allclose(jitted(*arguments(size, size)), ge.grad(scalar)(*arguments(size, size)), 1e-9, 1e-12)
    assert jitted.cache_info().misses == 1


@pytest.mark.parametrize("program", [recurrence, branching])
def test_a_step_that_updates_one_element_stores_a_few_numbers(program):
    size = 3000
    model = ge.jit(ge.grad(lambda x, y: np.sum(program(x, y)[0]), (0, 1))).compile(*arguments(0, size))
    assert model.memory_sizes()[0] < 30 * 8 * size


def test_the_references_agree_with_the_kernels():
    gradient = ge.grad(lambda x, y: newton(x, y).sum() + branching(x, y)[1])
    np.testing.assert_allclose(interpreted(gradient, *arguments(0))[0], compiled(gradient, *arguments(0)))


def test_an_inner_loop_that_outgrows_its_room_is_refused():
    def decayed(x):
        for _ in range(9):
            while x[0] > 1:
                x = x * 0.999
        return x.sum()

    with pytest.raises(ge.UnsupportedError, match="room for 256 steps"):
        ge.grad(decayed)(np.full(100_000, 2.0))


def test_an_item_raises_only_on_its_own_path():
    def lookup(table, i):
        if i < len(table):
            return table[i]
        return table[0] * 0

    table = np.arange(1.0, 4)
    np.testing.assert_array_equal(ge.vmap(lookup, (None, 0))(table, np.array([1, 7, 2])), [2, 0, 3])
    with pytest.raises(IndexError):
        ge.vmap(lookup, (None, 0))(table, np.array([1, -7, 2]))


def padded_sum(weight, ids, count):
    """Beyond `count`, an id is out of range, and the root is of a negative number."""
    total, i = 0.0, -5
    for i in range(count):
        total = total + np.sqrt(weight[ids[i]] * (count - i))
    return total * (i + 2)


def logarithms(weight, ids, count):
    total, left = 0.0, count
    while left > 0:
        left = left - 1
        total = total + np.log(weight[ids[left]] * (left + 1))
    return total


def guarded(weight, ids, count):
    return np.log(weight[ids[0]] * count) if count > 0 else weight[0] ** 2


def collatz(weight, ids, count):
    """From 0 it would never end."""
    total = weight[0]
    if count > 0:
        while count != 1:
            count, total = count // 2 if count % 2 == 0 else 3 * count + 1, total * weight[1]
    return total


@pytest.mark.parametrize("counts", [[3, 0, 12, 1, 7], [0] * 5])
@pytest.mark.parametrize("program", [padded_sum, logarithms, guarded, collatz], ids=lambda program: program.__name__)
def test_idle_items_are_masked_and_do_no_harm(program, counts, monkeypatch):
    weight, counts = np.linspace(0.5, 1.5, 6), np.array(counts)
    ids = np.where(np.arange(12) < counts[:, None], np.arange(60).reshape(5, 12) % 6, 99)

    def plain(weight):
        return np.array([program(weight, *item) for item in zip(ids, counts, strict=True)])

    if program is not collatz:  # whose inner loop is left to each item
        monkeypatch.setattr(batching, "_looped", None)
    mapped = ge.vmap(program, (None, 0, 0))
    np.testing.assert_allclose(mapped(weight, ids, counts), plain(weight))
    slopes = [(plain(weight + step) - plain(weight - step)).sum() / 2e-6 for step in np.eye(6) * 1e-6]
    np.testing.assert_allclose(ge.grad(lambda w: mapped(w, ids, counts).sum())(weight), slopes, 1e-5, 1e-7)


def test_steps_that_touch_little_of_a_large_item_are_not_masked(monkeypatch):
    def accumulate(x, count):
        for i in range(count):
            x[i + 1] += x[i]
        return x

    monkeypatch.setattr(masking, "chosen", None)
    check_vmap(accumulate, [[np.arange(2000.0), np.int64(count)] for count in (5, 0, 1999)])


def test_a_loop_that_is_met_under_two_transformations_is_staged_in_both():
    def scaled(x):
        a = x * 0.5
        for i in range(1, 100):
            a[i] += a[i - 1]
        return a.sum()

    graph = ge.jit(lambda x: (ge.grad(scaled)(x), ge.grad(scaled)(x * x))).trace(np.ones(100))
    assert [node.type for node in graph.walk()].count("ForRange") == 2
