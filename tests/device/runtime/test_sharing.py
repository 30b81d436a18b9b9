import threading

import numpy as np
import pytest

import ge
from ge.device import host
from ge.device.runtime import sharing

pytestmark = pytest.mark.skipif(host.thread_count() < 2, reason="it needs a worker")


@pytest.fixture
def pool():
    return ge.jit(lambda x: x + 1).compile(np.ones(3)).executable.pool


def test_a_worker_takes_part_under_the_callers_error_state(pool):
    both, seen = threading.Barrier(2, timeout=30), []

    def meet(item):
        both.wait()
        seen.append((item, np.geterr()["over"]))

    with np.errstate(over="raise"):
        sharing.for_each(pool, meet, "ab")
    assert sorted(seen) == [("a", "raise"), ("b", "raise")]


@pytest.mark.parametrize("is_callers", [True, False])
def test_an_error_of_either_thread_arrives_and_frees_the_pool(pool, is_callers):
    both, caller = threading.Barrier(2, timeout=30), threading.get_ident()

    def fail(item):
        both.wait()
        if (threading.get_ident() == caller) == is_callers:
            raise KeyError(item)

    for _ in range(2):
        with pytest.raises(KeyError):
            sharing.for_each(pool, fail, "ab")


def test_a_caller_that_finds_the_pool_taken_works_alone(pool):
    done = []
    sharing.for_each(pool, lambda a: sharing.for_each(pool, lambda b: done.append(a + b), "xy"), "ab")
    assert sorted(done) == ["ax", "ay", "bx", "by"]
