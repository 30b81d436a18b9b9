"""Ctrl-C, in an endless loop and in a compilation. Afterwards everything still works."""

import gc
import signal
import textwrap
import threading

import numpy as np
import pytest
from llvmlite.binding import ffi

import ge
from ge.device import host
from tests.device.runtime.processes import output_of

PRELUDE = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)

def interrupted(work, after=0.05):
    try:
        signal.setitimer(signal.ITIMER_REAL, after)
        work()
        time.sleep(signal.getitimer(signal.ITIMER_REAL)[0] + 0.1)  # Python drops one that comes in a finalizer
    except KeyboardInterrupt:
        pass

def count(x, end):
    return ge.while_loop(lambda s: (s[0] & 7) != end, lambda s: s + 1, x)

x, STOPS, NEVER = np.zeros(1 << 18, np.int32), np.array(5, np.int32), np.array(8, np.int32)
"""


def run(script, **variables):
    return output_of(PRELUDE + textwrap.dedent(script), GE_NUM_THREADS=2, **variables)


def test_every_way_to_run_a_model(tmp_path):
    script = f"""
        import acl
        from tests.acl.scripts import Net, ok

        ge.jit(count).compile(x, STOPS).save(path := {str(tmp_path / "m.om")!r})
        model = ge.load(path)
        interrupted(lambda: model.run([x, NEVER]))
        print(model.run([x, STOPS])[0].min())

        with ge.es_api.GraphBuilder("kept") as builder:
            kept, end = builder.create_variable("kept", x), builder.create_input(name="end", shape=[], dtype=np.int32)
            ge.es_api.es_all.Assign(kept, count(kept, end))
            graph = builder.build([])
        session = ge.Session()
        session.add_graph(0, graph)
        interrupted(lambda: session.run_graph(0, [NEVER]))
        assert not session.get_variable("kept").any()
        session.run_graph(0, [STOPS])
        print(session.get_variable("kept").min())

        ok(acl.rt.set_device(0))
        net = Net.load(path)
        net.feed(x, NEVER)
        interrupted(net.execute)
        net.feed(x, STOPS)
        ok(net.execute())
        print(net.result().min())

        net.feed(x, NEVER)
        ok(acl.mdl.execute_async(net.id, net.inputs, net.outputs, 0))
        interrupted(lambda: acl.rt.synchronize_stream(0))  # and the process must still exit
    """
    assert run("import ge.es_api.es_all\n" + textwrap.dedent(script)).split() == ["5"] * 3


def test_a_loop_of_slow_tasks_need_not_spend_its_budget_first():
    script = """
        from ge.device import abi
        abi.BUDGET = 1 << 62
        counting = ge.jit(count)
        counting(x, STOPS)
        interrupted(lambda: counting(x, NEVER))
        print(counting(x, STOPS).min())
    """
    assert run(script) == "5"


def test_within_a_nest_on_one_thread_or_several(tmp_path):
    (tmp_path / "nests.py").write_text(
        textwrap.dedent("""
            def serial(x, end):
                while x[0] & 7 != end:
                    x[0] += 1

            def threaded(x, end):
                for i in range(len(x)):
                    while x[i] & 7 != end:
                        x[i] += 1
        """)
    )
    script = f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        import nests
        for function in map(ge.jit, (nests.serial, nests.threaded)):
            function(x.copy(), STOPS)
            interrupted(lambda: function(x.copy(), NEVER))
            function(y := x.copy(), STOPS)
            print(y.sum())
    """
    assert run(script).split() == ["5", str(5 << 18)]


@pytest.mark.models
def test_anywhere_in_a_compilation(tmp_path):
    script = """
        scale = ge.jit(lambda x, k: np.cumsum(x * k) + (x + k).sum(), static_argnames="k")
        x = np.arange(50)
        scale(x, -1)
        start = time.perf_counter()
        scale(x, -2)
        whole = time.perf_counter() - start
        for k in range(2, 150):
            interrupted(lambda: scale(x, k), whole * k / 150)
            assert np.array_equal(scale(x, k), np.cumsum(x * k) + (x + k).sum())
        print(k)
    """
    assert run(script, GE_CACHE_DIR=tmp_path) == "149"


def test_in_a_finalizer_while_kernels_compile(tmp_path):
    """Python drops an exception in a finalizer, and llvmlite's lock, which the compiling threads need, stayed held."""
    script = """
        from llvmlite import binding
        from ge.codegen.llvm.cache import Batch

        def interrupt():
            if pending and threading.current_thread() is threading.main_thread():
                signal.raise_signal(pending.pop())

        def request(*arguments, original=Batch.request):
            name, doomed = original(*arguments), binding.parse_assembly("")
            pending.append(signal.SIGALRM)
            del doomed
            return name

        pending, original, Batch.request = [], Batch.request, request
        binding.ffi.register_lock_callback(interrupt, lambda: None)
        triple = ge.jit(lambda x: np.cumsum(x * 3))
        try:
            triple(np.arange(3))
        except KeyboardInterrupt:
            Batch.request = original
            print(triple(np.arange(3)))
    """
    assert run(script, GE_CACHE_DIR=tmp_path) == "[0 3 9]"


@pytest.mark.parametrize("knows_the_cpu", [False, True])
def test_while_llvm_is_locked(knows_the_cpu, tmp_path, monkeypatch):
    """llvmlite runs this callback just after it takes its lock, where an exception would leave that held."""
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))
    host.target()
    if not knows_the_cpu:
        monkeypatch.setattr(host, "shared", host.Cpu())
    function, x, pending = ge.jit(lambda x: x * 3), np.arange(3), [signal.SIGINT]

    def interrupt():
        if pending:
            signal.pthread_kill(threading.main_thread().ident, pending.pop())

    callbacks, handler = (interrupt, lambda: None), signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.collect()
    ffi.register_lock_callback(*callbacks)
    try:
        with pytest.raises(KeyboardInterrupt):
            function(x)
    finally:
        ffi.unregister_lock_callback(*callbacks)
        signal.signal(signal.SIGINT, handler)
    assert not ffi.lib._lock._lock._is_owned()
    np.testing.assert_array_equal(function(x), x * 3)
