"""A child of `fork` can use what its parent made, and compile more, whatever the parent's other threads were doing."""

import textwrap

import pytest

from tests.device.runtime.processes import output_of

PRELUDE = """
import contextlib, itertools, signal, traceback

def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

@contextlib.contextmanager
def meanwhile(work):
    over, rounds = threading.Event(), []
    def repeat():
        while not over.is_set():
            rounds.append(work(len(rounds)))
        rounds.append("ended")
    (thread := threading.Thread(target=repeat, daemon=True)).start()
    yield
    over.set(), thread.join()
    assert rounds[-1] == "ended" and len(rounds) > 1
"""


def passes(script, **variables):
    return output_of(PRELUDE + textwrap.dedent(script) + "print('passed')", GE_NUM_THREADS=2, **variables) == "passed"


@pytest.mark.parametrize("forks", [4, pytest.param(60, marks=pytest.mark.models)])
def test_while_another_thread_compiles(forks, tmp_path):
    script = f"""
        x, scale = np.arange(50), ge.jit(lambda x, k: x * k + 1, static_argnames="k")

        def check(k):
            assert np.array_equal(scale(x, k), x * k + 1)

        with meanwhile(check):
            for number in range({forks}):  # the first finds Numba being imported
                time.sleep(0.003 * (number % 7) if number else 0.1)
                in_child(lambda: check(-1 - number))
    """
    assert passes(script, GE_CACHE_DIR=tmp_path)


def test_while_another_thread_traces_binds_and_runs():
    script = """
        entered, resumed = threading.Event(), threading.Event()

        def pause(_):
            if threading.current_thread() is not threading.main_thread():
                entered.set(), resumed.wait()

        pause = np.frompyfunc(pause, 1, 1)  # a ufunc of constants is called while it is traced

        @ge.jit(dynamic={"x": {0: "n"}})
        def double(x):
            pause(0)
            return np.cumsum(x * 2, 1) + 1

        def check(number, run=double):
            x = np.ones((2000 + number % 1500, 40), np.int32)
            assert np.array_equal(run(x), np.cumsum(x * 2, 1) + 1)

        with meanwhile(check):
            entered.wait()
            in_child(lambda: check(0))
            resumed.set()
        model = double.compile(np.ones((2000, 40), np.int32))
        with meanwhile(lambda number: check(number, lambda x: model.run([x])[0])):
            for number in range(10):
                time.sleep(0.001)
                in_child(lambda: check(-number, lambda x: model.run([x])[0]))
    """
    assert passes(script)


def test_a_sessions_variables_are_never_half_updated():
    script = """
        from ge.es_api import GraphBuilder, es_all as es

        with GraphBuilder("counter") as builder:
            counts = builder.create_variable("counts", np.zeros(1 << 20, np.int32))
            graph = builder.build([es.AssignAdd(counts, 1)[0]])
        session = ge.Session()
        session.add_graph(0, graph)

        def check():
            before = session.get_variable("counts")
            assert before.min() == before.max() == session.run_graph(0)[0] - 1

        with meanwhile(lambda _: session.run_graph(0)):
            for _ in range(5):
                time.sleep(0.002)
                in_child(check)
    """
    assert passes(script)


def test_acl_streams_drop_the_parents_work_and_take_new_work():
    script = """
        import acl
        from acl import rt
        from tests.acl.scripts import download, fails, ok

        ok(rt.set_device(0))
        busy, idle, event = ok(rt.create_stream()), ok(rt.create_stream()), ok(rt.create_event())
        pointer = ok(rt.malloc(4, 0))
        ok(rt.memset_async(pointer, 4, 1, 4, idle)), ok(rt.synchronize_stream(idle))
        ok(rt.subscribe_report(threading.get_ident(), busy))
        ok(rt.launch_callback(len, [], 1, busy))
        ok(rt.memset_async(pointer, 4, 2, 4, busy)), ok(rt.record_event(event, busy))

        def check():
            fails(rt.synchronize_event(event), 500002, "fork")
            fails(rt.synchronize_stream(busy), 500002, "fork")
            ok(rt.synchronize_stream(idle))
            ok(rt.memset_async(pointer, 4, 3, 2, busy)), ok(rt.synchronize_stream(busy))
            assert download(pointer, 4).tolist() == [3, 3, 1, 1]

        with meanwhile(lambda _: ok(rt.free_host(ok(rt.malloc_host(8))))):
            for _ in range(5):
                in_child(lambda: (check(), ok(rt.free(ok(rt.malloc(8, 0))))))
        ok(rt.process_report(-1)), ok(rt.synchronize_stream(busy))
        assert download(pointer, 4).tolist() == [2] * 4
    """
    assert passes(script)


def test_while_another_thread_loads_a_plug_in(tmp_path):
    (tmp_path / "slow.py").write_text("import __main__\n__main__.load()\n")
    script = """
        from ge.support import plugins
        entered, resumed, loaded, parent = threading.Event(), threading.Event(), [], os.getpid()

        def load():
            if os.getpid() == parent:
                entered.set(), resumed.wait()
            loaded.append(os.getpid())

        def check(_=None):
            plugins.refresh()
            assert loaded == [os.getpid()]

        with meanwhile(check):
            entered.wait()
            in_child(check)
            resumed.set()
    """
    assert passes(script, ASCEND_GE_PY_PASS_PATH=tmp_path)


def test_a_fork_lets_through_a_thread_that_holds_what_a_compilation_needs():
    script = """
        from ge.support import locks
        needed, ready = threading.Lock(), threading.Barrier(3)

        def holder():
            with needed:
                ready.wait(), time.sleep(0.05)
                with locks.delaying_fork():
                    pass

        def compiler():
            with locks.delaying_fork():
                ready.wait()
                with needed:
                    pass

        threading.Thread(target=holder).start(), threading.Thread(target=compiler).start()
        ready.wait()
        in_child(lambda: None)
    """
    assert passes(script)
