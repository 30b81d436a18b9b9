"""Small, untimed forms of bench/load.py."""

import cProfile
import ctypes
import gc
import pstats
import sys
import weakref
from contextlib import ExitStack

import numpy as np
import pytest

import acl
import ge
from bench import load
from ge.codegen.llvm.jit import Compilation
from ge.device import host
from ge.trace import jit
from tests.acl.scripts import ok
from tests.codegen.llvm.test_cache import emit_scaling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")


@pytest.fixture(autouse=True)
def device():
    ok(acl.rt.set_device(0))
    yield
    ok(acl.rt.reset_device(0))


def assert_flat(step, count):
    """A leak adds something at every step. The process's other caches and threads may come and go."""
    grown = load.growth(step, 3, count)
    assert grown.objects < count
    assert grown.mapped < count * 4096
    assert grown.descriptors <= 0
    assert grown.threads < count // 2


@pytest.mark.parametrize("way", load.WAYS)
def test_sixteen_threads_share_a_model_from_its_first_call(way, tmp_path):
    assert load.wrong_results(way, tmp_path, calls=10) == 0


@pytest.mark.parametrize("way", load.WAYS)
def test_calls_leave_nothing(way, tmp_path):
    with ExitStack() as stack:
        step = load.call_step(way, tmp_path, stack)
        blocks = []
        for _ in range(2):  # the first round fills Python's free lists
            for number in range(2000):
                step(number)
            blocks.append(sys.getallocatedblocks())
        assert blocks[1] - blocks[0] < 1000


@pytest.mark.parametrize("way", [*load.WAYS, "new kernels"])
def test_loading_and_dropping_leaves_nothing(way, tmp_path, monkeypatch):
    # acl keeps recent blocks and lent arrays on purpose, more of them than this test has steps.
    monkeypatch.setattr("ge.acl.memory.QUARANTINE", 0)
    monkeypatch.setattr("ge.acl.memory.LOAN_COUNTS", range(2, 2))
    free = ok(acl.rt.get_mem_info(0))
    assert_flat(load.cycle_step(way, tmp_path), 20)
    assert ok(acl.rt.get_mem_info(0)) == free


def test_a_function_frees_the_code_of_its_oldest_shapes(monkeypatch):
    monkeypatch.setattr(jit, "_MAX_FORMS", 3)
    function, libraries = ge.jit(lambda x: x + 1), []
    for size in range(1, 8):
        function(x := np.ones((1,) * size))
        libraries.append(weakref.ref(function.compile(x).executable._library))
    gc.collect()
    assert [library() is not None for library in libraries] == [False] * 4 + [True] * 3


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="uses glibc's statistics")
def test_compiling_frees_what_llvm_allocated():
    class Statistics(ctypes.Structure):
        _fields_ = [("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]

    statistics, in_use = ctypes.CFUNCTYPE(Statistics)(("mallinfo2", ctypes.CDLL(None))), []
    for factor in range(30):  # the first few also fill malloc's own caches, which count as in use
        Compilation(emit_scaling(factor, "scale", host.target()), host.target()).run()
        gc.collect()  # the IR is in cycles
        in_use.append(statistics().in_use)
    assert np.median(np.diff(in_use)) < 3000  # llvmlite itself loses 1,500 bytes


def test_ten_times_the_graph_takes_ten_times_the_steps_to_compile():
    def steps(layers):
        weights = np.random.default_rng(0).standard_normal((layers, 6, 64, 64), np.float32)
        with cProfile.Profile() as profile:
            ge.jit(lambda x: load.transformer(x, weights)).compile(load.sample(32))
        return pstats.Stats(profile).total_calls

    steps(2)  # its kernels
    assert steps(20) < 11 * steps(2)
