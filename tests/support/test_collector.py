"""A compilation pauses the garbage collector, and leaves it as it found it."""

import gc
import os
import threading

import numpy as np
import pytest

import ge
from ge import compiler
from ge.support import collector


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_compilation_leaves_the_collector_as_it_was(is_enabled, request):
    request.addfinalizer(gc.enable)
    (gc.enable if is_enabled else gc.disable)()
    ge.jit(lambda x: x + 1)(np.ones(3))
    assert gc.isenabled() == is_enabled


def test_an_error_resumes_it():
    with pytest.raises(KeyboardInterrupt), collector.paused():
        assert not gc.isenabled()
        raise KeyboardInterrupt
    assert gc.isenabled()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_resumes_what_another_thread_paused():
    barrier = threading.Barrier(2)

    def pause():
        with collector.paused():
            barrier.wait()
            barrier.wait()

    (thread := threading.Thread(target=pause)).start()
    barrier.wait()
    if (child := os.fork()) == 0:
        os._exit(0 if gc.isenabled() else 1)
    barrier.wait()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_graphs_between_passes_are_freed_before_weights_are_packed(monkeypatch):
    unreachable, assemble = [], compiler.assemble
    monkeypatch.setattr(compiler, "assemble", lambda *given: unreachable.append(gc.collect(0)) or assemble(*given))
    ge.jit(lambda x: np.exp(x).sum() + 1)(np.ones(3))
    assert unreachable == [0]
