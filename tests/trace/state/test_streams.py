"""Random draws, iterators and output come in the undecorated function's order, once for each call."""

import contextlib
import io
import itertools
import logging
import random
import sys
import warnings
from collections import deque

import numpy as np
import pytest

from tests.trace.state.twins import check, outcome, ramp, twins, twins_or_refused


def _shuffled(rng, x):
    order = np.arange(3)
    rng.shuffle(order)
    rng.shuffle(x)
    return x[order], rng.random()


def _reseeded(rng, x):
    np.random.seed(3)
    return x + np.random.rand(3)


def _restored(rng, x):
    state = np.random.get_state()
    y = x + np.random.rand(3)
    np.random.set_state(state)
    return y


def _shuffled_list(rng, x):
    items = [1, 2, 3, 4]
    random.shuffle(items)
    return items


DRAWS = {
    "in order": lambda rng, x: (x + rng.normal(size=3), rng.integers(9), x + np.random.rand(3), rng.random()),
    "unused": lambda rng, x: (rng.random(5), np.random.randn(), x)[2],
    "of traced parameters": lambda rng, x: (rng.random(), rng.normal(x * 2, 0.1), rng.poisson(x * 9), rng.random()),
    "choice": lambda rng, x: (rng.choice(3, p=x / x.sum()), rng.choice(x, 2, replace=False), rng.permutation(x)),
    "global, of traced parameters": lambda rng, x: (np.random.binomial(1, x), np.random.rand()),
    "that picks a branch": lambda rng, x: x + rng.random(3) if rng.random() < 0.5 else x + rng.integers(5),
    "that picks a count": lambda rng, x: [rng.random() for _ in range(rng.integers(3))],
    "that picks a size": lambda rng, x: rng.random(rng.integers(2, 5)) * 2,
    "shuffled": _shuffled,
    "shuffled list": _shuffled_list,
    "into an array": lambda rng, x: rng.random(out=x),
    "reseeded": _reseeded,
    "restored": _restored,
    "seeded within": lambda rng, x: (x + np.random.default_rng(4).random(3), np.random.RandomState(4).rand(3)),
    "seeded by a draw": lambda rng, x: x + np.random.default_rng(rng.integers(99)).random(3),
    "passed through default_rng": lambda rng, x: x + np.random.default_rng(rng).random(3),
    "from a bit generator": lambda rng, x: x + np.random.Generator(np.random.PCG64(1)).random(3),
    "python's": lambda rng, x: (x * random.random(), random.choice("abc"), random.gauss(0, 1), random.randint(0, 9)),
    "python's, among arrays": lambda rng, x: random.choice([x, x + 1]),
    "before an error": lambda rng, x: x + rng.random(4),
    "of traced parameters, before a bad index": lambda rng, x: x[rng.poisson(x * 4)],
    "with bad parameters": lambda rng, x: (rng.random(), rng.normal(0, -1)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws(name):
    def program(jit):
        f, rng, x = jit(DRAWS[name]), np.random.default_rng(0), ramp()
        for _ in range(5):
            yield outcome(f, rng, x)

    check(program)


@twins(compilations=1)
def test_generators_that_are_replaced_and_reseeded(jit):
    f = jit(lambda x: x + rng.random(3) + np.random.rand(3))
    for seed in (0, 1, 0):
        rng = np.random.default_rng(seed)
        np.random.seed(seed)
        yield f(ramp()), f(ramp())


@twins_or_refused
def test_two_generators_that_share_their_bits(jit):
    a = np.random.default_rng(0)
    f = jit(lambda a, b, x: (a.normal(x), b.random()))
    for b in (np.random.default_rng(1), a, np.random.Generator(a.bit_generator)):
        yield f(a, b, ramp())


@twins
def test_a_generator_made_on_the_first_call(jit):
    state = {}

    @jit
    def f(x):
        if "rng" not in state:
            state["rng"] = np.random.default_rng(0)
        return x + state["rng"].random(3)

    for _ in range(3):
        yield f(ramp())


@twins
def test_iterators_as_arguments(jit):
    f = jit(lambda rows: sum(row * 2 for row in rows))
    yield f(ramp() + k for k in range(2))
    yield f(ramp() + k for k in range(3))
    yield f(iter([ramp()])), f(map(np.sqrt, [ramp(), ramp()])), f(iter([]))


@twins
def test_one_item_at_each_call(jit):
    steps, rates = itertools.count(), itertools.cycle([0.1, 0.2])
    f = jit(lambda x: x * next(rates) + next(steps))
    for _ in range(5):
        yield f(ramp())
    yield next(steps), next(rates)


@twins
def test_a_loader_that_draws_too(jit):
    rng = np.random.default_rng(0)
    batches = (rng.random(3) for _ in range(9))
    f = jit(lambda: next(batches) + rng.random(3))
    for _ in range(3):
        yield f()


@twins_or_refused
def test_a_generator_that_reads_what_the_function_writes(jit):
    w = ramp()

    @jit
    def f(steps):
        for step in steps:
            w[:] += step

    yield f(w * 2 for _ in range(2))


@twins_or_refused
def test_a_generator_that_prints(jit):
    def loader():
        for k in range(2):
            print("loading", k)
            yield ramp()

    @jit
    def f(rows):
        for row in rows:
            print("got", row)

    yield f(loader())


@twins(compilations=1)
def test_print_shows_values_as_they_were(jit):
    @jit
    def f(step, x):
        print("before", x, x.dtype, x.shape, [x[0]], {"step": step}, sep="|", end="\n\n")
        x += 1
        print(f"{step:03d}: {x.sum():.2f} {x!r} {x.max()=}", "%.1f %s" % (x[0], x), "{:>8.1f}".format(x[1]))  # noqa: UP031, UP032
        sys.stdout.write(str(x) + "\n")

    x = ramp()
    for step in range(3):
        yield f(step, x)


@twins
def test_print_every_few_steps(jit):
    @jit
    def f(step, x):
        if step % 3 == 0:
            print("step", step, "loss", round(float(x.sum()), 3))

    for step in range(7):
        yield f(step, ramp() + step)


@twins
def test_print_follows_redirection_and_options(jit):
    f = jit(lambda x: print(x / 3, np.ones(1) / 3, f"{np.ones(1) / 3}"))
    yield f(ramp())
    with contextlib.redirect_stdout(io.StringIO()) as other, np.printoptions(precision=2):
        f(ramp())
    yield other


@twins_or_refused
def test_print_options_set_within(jit):
    @jit
    def f(x):
        with np.printoptions(precision=2):
            print(x / 3)

    yield f(ramp())


@twins_or_refused
def test_text_gathered_in_a_buffer(jit):
    @jit
    def f(x):
        buffer = io.StringIO()
        print("sum", x.sum(), file=buffer)
        return buffer.getvalue()

    yield f(ramp()), f(ramp() + 1)


@twins
def test_loggers(jit):
    logger, text = logging.Logger("training"), io.StringIO()
    logger.addHandler(handler := logging.StreamHandler(text))
    handler.setFormatter(logging.Formatter("%(levelname)s %(funcName)s:%(lineno)d %(message)s"))

    @jit
    def step(x):
        logger.info("loss %.2f", x.sum())
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug(f"x is {x}")

    for level in (logging.INFO, logging.DEBUG, logging.ERROR):
        logger.setLevel(level)
        logger._cache.clear()  # only the loggers of getLogger() do that by themselves
        yield step(ramp())


@twins
def test_warnings_are_given_at_each_call(jit):
    @jit
    def f(x):
        warnings.warn(f"the sum is {x.sum()}", FutureWarning, stacklevel=1)

    for k in range(2):
        with pytest.warns(FutureWarning) as caught:
            f(ramp() + k)
        yield [(str(warning.message), warning.lineno) for warning in caught]


@twins
def test_a_draw_among_objects(jit):
    class Arm:
        pulls = 0

    arms, rng = [Arm(), Arm(), Arm()], np.random.default_rng(0)

    @jit
    def pull():
        for arm in (arms[rng.integers(3)], random.choice(arms), *random.sample(arms, 2)):
            arm.pulls += 1

    for _ in range(3):
        yield pull()


@twins
def test_a_sample_of_a_growing_memory(jit):
    memory = deque(maxlen=3)

    @jit
    def step(x):
        memory.append((x, 1.0))
        states, rewards = zip(*random.sample(memory, 1), strict=True)
        return np.array(states) * np.array(rewards)

    for k in range(5):
        yield step(ramp() + k)


@twins(compilations=2)
def test_a_seed_that_changes(jit):
    f = jit(lambda x, seed: x + np.random.default_rng(seed).random(3))
    for seed in range(6):
        yield f(ramp(), seed)


@twins
def test_text_is_padded_and_repeated(jit):
    f = jit(lambda x: print(f"{x[0]}".rjust(8), f"{x[0]}".replace(".", ","), f"{x[1]} " * 2))
    yield f(ramp()), f(ramp() + 1)
