import copy
import gc
import random
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import parser

import ge
from ge.compiler.session import IN_PLACE_BYTES
from ge.device.runtime.executor import Launcher
from ge.errors import BoundsError, DTypeError, ShapeError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret
from ge.passes.interface.state import functionalize

START = np.array([1, 2, 3], np.float32)
ONES = np.ones(3, np.float32)
TABLE = np.zeros((IN_PLACE_BYTES // 256, 64), np.float32)
equal = np.testing.assert_array_equal


@pytest.fixture
def session():
    with ge.Session() as opened:
        yield opened


def accumulator(name="total", start=START):
    with GraphBuilder("accumulate") as builder:
        total = es.Variable(value=start, shared_name=name)
        return builder.build(
            [es.AssignAdd(total, builder.create_input(name="x", shape=start.shape, dtype=start.dtype))]
        )


def evaluated(graph, *inputs):
    """The outputs of a first run, and then the variables that it assigns to."""
    pure = functionalize(graph)
    return [y.tolist() for y in interpret(pure.graph, [*inputs, *(v.initial for v in pure.variables)])]


def test_variables_last_across_runs_and_graphs(session):
    builder = GraphBuilder()
    session.add_graph(0, accumulator())
    session.add_graph(7, builder.build([builder.create_variable("total", [0, 0, 0], np.float32)]))
    equal(session.run_graph(0, [ONES]), [START + 1])
    equal(session.run_graph(0, {"x": [1, 1, 1]}), [START + 2])
    session.remove_graph(0)
    equal(session.run_graph(7), [START + 2])
    session.add_graph(0, accumulator())
    equal(session.run_graph(0, [ONES]), [START + 3])


def test_unnamed_variables_belong_to_their_graph(session):
    graph = accumulator("")
    for graph_id in (0, 1):
        session.add_graph(graph_id, graph)
        equal(session.run_graph(graph_id, [ONES]), [START + 1])
    equal(session.run_graph(0, [ONES]), [START + 2])
    session.remove_graph(0)
    session.add_graph(0, graph)
    equal(session.run_graph(0, [ONES]), [START + 1])
    assert len(session._values) == 2


def test_a_graph_may_only_declare(session):
    with GraphBuilder() as builder:
        es.Variable(START, container="box", shared_name="v")
    session.add_graph(0, builder.build([]))
    assert session.run_graph(0) == []
    equal(session.get_variable("box/v"), START)


@pytest.mark.parametrize("start", [START, TABLE], ids=["small", "in place"])
def test_the_caller_never_shares_a_variables_memory(session, start):
    given = start.copy()
    session.add_graph(0, accumulator(start=given))
    given += 100
    results = [session.run_graph(0, [np.ones_like(start)])[0] for _ in range(3)]
    equal(results, [start + 1, start + 2, start + 3])
    results[-1][...] = session.get_variable("total")[...] = -1
    equal(session.get_variable("total"), start + 3)
    session.set_variable("total", given)
    equal(session.run_graph(0, [given])[0], 2 * given)
    equal(given, start + 100)


def test_assignments_are_neither_merged_nor_dropped():
    builder = GraphBuilder()
    v = builder.create_variable("v", 1)
    first, second = es.AssignAdd(v, 1), es.AssignAdd(v, 1)
    es.AssignSub(first, 10)
    es.AssignAdd(builder.create_variable("v", 0), 100)
    assert evaluated(builder.build([first, second, v])) == [2, 3, 93, 93]


@pytest.mark.parametrize(
    "read",
    [es.Identity, copy.copy, np.positive, lambda v: v.copy(), lambda v: v.astype(np.float32), lambda v: v[:]],
)
def test_a_read_keeps_the_contents_of_its_time(read):
    builder = GraphBuilder()
    v = builder.create_variable("v", START)
    before = read(v)
    es.Assign(v, 0)
    assert evaluated(builder.build([before, read(v)]))[:2] == [[1, 2, 3], [0, 0, 0]]


def test_scatters():
    builder = GraphBuilder()
    v = builder.create_variable("v", np.zeros((3, 2), np.int32))
    es.ScatterUpdate(v, -1, [1, 2])
    es.ScatterAdd(v, [[0, 2], [0, 0]], 5)
    assert evaluated(builder.build([])) == [[[15, 15], [0, 0], [6, 7]]]


def test_a_branch_reads_a_variable():
    with GraphBuilder() as builder:
        v, flag = builder.create_variable("v", 1), builder.create_input(dtype=bool)
        es.AssignAdd(v, 1)
        es.Assign(v, ge.cond(flag, lambda: v.copy() * 10, lambda: v))
    assert [evaluated(builder.build([]), np.array(flag)) for flag in (True, False)] == [[20], [2]]


@pytest.mark.parametrize("seed", range(20))
def test_control_edges_give_any_order(seed):
    """Steps are recorded in one order, and chained in another, in which plain Python runs them."""
    rng, builder = random.Random(seed), GraphBuilder()
    state = {"a": 1, "b": 2}
    variables = {name: builder.create_variable(name, value) for name, value in state.items()}
    steps = [(rng.choice(["Assign", "AssignAdd", "AssignSub", "Mul"]), *rng.choices("ab", k=2)) for _ in range(8)]
    results = [getattr(es, op)(variables[x], variables[y]) for op, x, y in steps]
    order, expected = rng.sample(range(8), 8), {}
    for place, number in enumerate(order):
        builder.add_control_dependency(results[number], [results[n] for n in order[:place][-1:]])
        op, x, y = steps[number]
        a, b = state[x], state[y]
        expected[number] = {"Assign": b, "AssignAdd": a + b, "AssignSub": a - b, "Mul": a * b}[op]
        state[x] = a if op == "Mul" else expected[number]
    graph = builder.build([*results, *variables.values()])
    assert evaluated(graph)[:10] == [*(expected[n] for n in range(8)), *state.values()]


def test_the_users_of_a_size_wait_for_the_op_that_finds_it():
    with GraphBuilder() as builder:
        v = builder.create_variable("v", [0, 0, 5])
        count = es.ReduceMax(v, [0])
        ones = np.ones(es.ReadSize(count).shape[0], like=v)
        builder.add_control_dependency(count, es.Assign(v, 2))
    assert evaluated(builder.build([ones]))[0] == [1, 1]


def test_a_cycle_is_named():
    builder = GraphBuilder("loop")
    first = es.Relu(builder.create_input())
    builder.add_control_dependency(first, [es.Tanh(first)])
    with pytest.raises(ge.GEError, match="graph loop make a cycle: Relu_0 -> Tanh_0 -> Relu_0"):
        builder.build([first])


def test_control_edges_are_shown_and_then_dropped(session, tmp_path, monkeypatch):
    monkeypatch.setenv("DUMP_GE_GRAPH", "2")
    monkeypatch.setenv("DUMP_GRAPH_PATH", str(tmp_path))
    builder = GraphBuilder()
    v = builder.create_variable("v", START)
    read = es.Identity(v)
    builder.add_control_dependency(read, es.AssignAdd(v, ONES))
    graph = builder.build([read])
    assert "Identity(%v) after %AssignAdd_0" in str(graph)
    session.add_graph(0, graph)
    equal(session.run_graph(0), [START + 1])
    first, last = (onnx.load(next(tmp_path.glob(f"*_{stage}.pbtxt"))).graph for stage in ("PreRunBegin", "Build"))
    assert first.node[0].op_type == "ge:Variable" and first.node[-1].input == ["v:0", "AssignAdd_0:-1"]
    assert "Variable" not in {node.op_type[3:] for node in last.node} and ":-1" not in str(last)


def test_control_edges_need_no_session(tmp_path):
    builder = GraphBuilder()
    x = builder.create_input(shape=[3])
    y = x + ONES
    builder.add_control_dependency(y, [es.Relu(x)])
    ge.compile(builder.build([y])).save(tmp_path / "m.om")
    equal(ge.load(tmp_path / "m.om").run([START]), [START + 1])


def test_a_traced_function_and_its_variants(session):
    @ge.jit(dynamic={"x": {0: "n"}})
    def step(x):
        total = es.Variable(value=START, shared_name="total")
        return es.Assign(total, total + x)

    session.add_graph(0, step.trace(ONES))
    equal(session.run_graph(0, [ONES]), [START + 1])
    equal(session.run_graph(0, [ONES[:1]]), [START + 2])
    with pytest.raises(ShapeError):
        session.run_graph(0, [ONES[:2]])
    with pytest.raises(ge.GEError, match=r"(?s)the variable total.*add_graph"):
        step(ONES)


def test_a_value_of_symbolic_size(session):
    builder = GraphBuilder()
    es.Assign(builder.create_variable("v", START), builder.create_input(shape=["n"]))
    session.add_graph(0, builder.build([]))
    for size in (1, 2):
        with pytest.raises(ShapeError):
            session.run_graph(0, [ONES[:size]])
    session.run_graph(0, [ONES])
    equal(session.get_variable("v"), ONES)


def test_output_options_leave_variables_alone():
    builder = GraphBuilder()
    x, v = builder.create_input(shape=[3]), builder.create_variable("v", START)
    es.AssignAdd(v, x)
    with ge.Session({"ge.socVersion": "Ascend310P3", "ge.graphRunMode": "0", "output_type": "FP16"}) as session:
        session.add_graph(0, builder.build({"a": v, "b": x}), {"out_nodes": ["b"]})
        (y,) = session.run_graph(0, [ONES / 3])
        equal(y, (ONES / 3).astype(np.float16), strict=True)
        equal(session.get_variable("v"), START + ONES / 3, strict=True)


def test_an_onnx_model(session):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[3] x, float[3] y) => (float[3] z) { z = Add(x, y) }'
    session.add_graph(0, parser.parse_model(text))
    equal(session.run_graph(0, [START, ONES]), [START + 1])


def test_plug_ins_are_loaded(session, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(tmp_path))
    with pytest.raises(ge.GEError, match=r"broken\.py:2"):
        session.add_graph(0, accumulator())
    monkeypatch.delenv("ASCEND_GE_PY_PASS_PATH")
    session.add_graph(0, accumulator())


def table_writer(then_looks_up):
    builder = GraphBuilder()
    row, other = (builder.create_input(dtype=np.int64) for _ in range(2))
    table = builder.create_variable("table", TABLE)
    es.AssignAdd(builder.create_variable("count", 0), 1)
    es.ScatterAdd(table, row, 1.0)
    # The index comes from the new table, so it can be checked only after the write.
    return builder.build([es.Gather(START, table[0, 0].astype(np.int64) * other)] if then_looks_up else [])


def test_a_row_is_written_in_place(session):
    session.add_graph(0, table_writer(False))
    session.run_graph(0, [5, 0])
    tracemalloc.start()
    try:
        session.run_graph(0, [5, 0])
        assert tracemalloc.get_traced_memory()[1] < TABLE.nbytes // 4
    finally:
        tracemalloc.stop()
    equal(session.get_variable("table")[4:7, 0], [0, 2, 0])


@pytest.mark.parametrize(("is_late", "bad"), [(False, [len(TABLE), 0]), (True, [0, 9])])
def test_a_failed_run_changes_nothing(session, is_late, bad):
    session.add_graph(0, table_writer(is_late))
    for count in (1, 2):
        session.run_graph(0, [0, 0])
        with pytest.raises(BoundsError, match=r"test_session\.py"):
            session.run_graph(0, bad)
        assert session.get_variable("count") == count and session.get_variable("table").sum() == 64 * count


def test_ctrl_c_cannot_split_a_run(session, monkeypatch):
    session.add_graph(0, table_writer(False))
    session.run_graph(0, [0, 0])
    run = Launcher.run

    def interrupted(launcher, inputs):
        outputs = run(launcher, inputs)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return outputs

    monkeypatch.setattr(Launcher, "run", interrupted)
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            session.run_graph(0, [0, 0])
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert session.get_variable("count") == session.get_variable("table")[0, 0] == 2


def test_large_variables_trade_values(session):
    builder = GraphBuilder()
    a, b = builder.create_variable("a", TABLE), builder.create_variable("b", TABLE + 1)
    old = a.copy()
    es.Assign(a, b)
    es.Assign(b, old)
    session.add_graph(0, builder.build([old]))
    for run in range(3):
        equal(session.run_graph(0)[0], run % 2)
        equal(session.get_variable("a"), 1 - run % 2)
        equal(session.get_variable("b"), run % 2)


def test_eight_threads_create_run_and_destroy_sessions():
    barrier = threading.Barrier(8)

    def work(number):
        barrier.wait(60)
        for start in (START + number, TABLE + number, START - number):
            with ge.Session({}) as session:
                session.add_graph(number, accumulator(start=start))
                for run in range(1, 6):
                    equal(session.run_graph(number, [np.full_like(start, number)])[0], start + run * number)
                session.remove_graph(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_that_share_a_session_lose_no_update(session):
    session.add_graph(0, accumulator())
    with ThreadPoolExecutor(8) as pool:
        firsts = list(pool.map(lambda _: session.run_graph(0, [ONES])[0][0], range(400)))
    assert sorted(firsts) == list(range(2, 402))


def test_closing_frees_everything():
    with ge.Session() as session:
        session.add_graph(0, accumulator())
        session.run_graph(0, [ONES])
        held = [weakref.ref(session._entries[0].model), weakref.ref(session._values["total"])]
    gc.collect()
    assert [ref() for ref in held] == [None, None]
    session.close()
    for use in (session.run_graph, session.remove_graph, session.get_variable, lambda n: session.add_graph(n, None)):
        with pytest.raises(ge.GEError, match="the session is closed"):
            use(0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s: s.run_graph(1, [ONES]), "no graph 1\n.*Its graphs are 0"),
        (lambda s: s.remove_graph(1), "no graph 1"),
        (lambda s: s.run_graph("0"), "id cannot be '0'"),
        (lambda s: s.add_graph(-1, accumulator()), "id cannot be -1"),
        (lambda s: s.add_graph(0, accumulator()), "already has a graph 0"),
        (lambda s: s.add_graph(1, GraphBuilder()), "not a GraphBuilder"),
        (lambda s: s.add_graph(1, accumulator(start=TABLE)), r"total is f32\[3\], but is declared again as f32\[4096"),
        (lambda s: s.run_graph(0), r"takes 1 inputs\n.*list of: x\."),
        (lambda s: s.run_graph(0, {"total": ONES}), r"no input 'total'\n.*Its inputs are x\."),
        (lambda s: s.run_graph(0, [ONES[:2]]), r"input x is f32\[3\]"),
        (lambda s: s.get_variable("totl"), "no variable 'totl'\n.*are total"),
        (lambda s: s.set_variable("total", ONES[:2]), r"has shape \[2\]"),
        (lambda s: s.set_variable("total", np.ones(3)), "has dtype float64"),
        (lambda s: ge.Session({"soc_versoin": "Ascend310"}), "soc_version"),
        (lambda s: ge.Session("fast"), "Pass a dict"),
        (lambda s: ge.compile(accumulator()), "only a session keeps variables"),
    ],
)
def test_a_wrong_call_is_explained_and_changes_nothing(session, use, message):
    session.add_graph(0, accumulator())
    with pytest.raises(ge.GEError, match=message):
        use(session)
    assert repr(session) == "<ge.Session of the graphs [0]>"
    equal(session.run_graph(0, [ONES]), [START + 1])


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda b, v: es.Assign(v + 1, v), ValueError, "result of Add, not a variable"),
        (lambda b, v: es.Assign(v.copy(), v), ValueError, "not a variable"),
        (lambda b, v: es.Assign(v, ONES[:1]), ShapeError, "shape is not the variable's"),
        (lambda b, v: es.AssignAdd(v, np.ones(3)), DTypeError, "dtypes differ"),
        (lambda b, v: v.__iadd__(1), TypeError, "it is a variable"),
        (lambda b, v: ge.cond(v[0] > 0, lambda: es.Assign(v, 0), lambda: v), NotImplementedError, "inside a branch"),
        (lambda b, v: b.create_variable("w", v), ValueError, "not a constant"),
        (lambda b, v: b.create_variable("w", None), ValueError, "no initial value"),
        (lambda b, v: b.create_variable("", 1), ValueError, "name of a variable"),
        (lambda b, v: functionalize(b.build([b.create_variable("v", 1)])), DTypeError, "declared again"),
        (lambda b, v: es.Variable(value=START), NotImplementedError, "create_variable"),
        (lambda b, v: es.Assign(START, ONES), NotImplementedError, "ge.Session"),
        (lambda b, v: b.add_control_dependency(v, [START]), ValueError, "cannot join a ndarray"),
        (lambda b, v: b.add_control_dependency(GraphBuilder().create_input(), v), ValueError, "another graph"),
    ],
)
def test_a_wrong_graph_is_explained(use, error, message):
    builder = GraphBuilder()
    with pytest.raises(error, match=message) as caught:
        use(builder, builder.create_variable("v", START))
    assert isinstance(caught.value, ge.GEError)
