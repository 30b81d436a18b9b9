"""Custom ops that are loops. The oracle is NumPy, or the same loops run by Python."""

import ctypes
import math
import re

import ml_dtypes
import numba
import numpy as np
import pytest

import ge
from ge import errors
from ge.codegen.custom.code import Caller
from ge.codegen.llvm import cache
from ge.device import host
from ge.es_api import es_all as es
from ge.model.om import program_form
from tests.frontends.onnx.models import floats

X = floats(3, 5)


def test_inputs_outputs_attributes_and_symbolic_sizes():
    def stats(x, bias, sums, count, *, scale=1.0, rows=0, columns=(0,), negate=False):
        for row in range(x.shape[0]):
            for k in range(len(columns)):
                sums[row + 1] += x[row, columns[k]] * (-scale if negate else scale)
            if bias is not None:
                sums[row + 1] += bias
        count[()] = rows

    def outputs(x, bias=None):
        return ((x.shape[0] + 1,), x.dtype), ((), np.int32)

    op = ge.custom_kernel(stats, outputs=outputs)

    def function(x):
        sums, count = op(x.T + 1, scale=0.5, rows=x.shape[1], columns=[0, 2], negate=True)
        return sums, count + 1

    jitted = ge.jit(function, dynamic={"x": {1: "n"}})
    for x in X, X[:, :2], X[:, :0]:
        for sums, count in function(x), jitted(x):
            wanted = np.concatenate([[0], -0.5 * (x[0] + x[2] + 2)], dtype=np.float32)
            np.testing.assert_allclose(sums, wanted, rtol=1e-5, strict=True)
            assert count == x.shape[1] + 1 and count.dtype == np.int32
    assert jitted.cache_info().misses == 1
    assert all(task["unit"] == "vector" for task in jitted.compile(X).report()["tasks"])


def element(array, position):
    return array[position]


@pytest.fixture(scope="module")
def take():
    def Take(x, positions, y):
        for k in range(len(y)):
            if positions[k] == 77:
                raise ValueError("77 is unlucky")
            if positions[k] == 88:
                raise AssertionError
            y[k] = element(x, positions[k])

    return ge.custom_kernel(Take, outputs=lambda x, positions: (positions.shape, x.dtype))


def test_within_loops_and_branches(take):
    @ge.jit
    def function(x, order):
        def step(state):
            count, x = state
            return count + 1, ge.cond(count != 1, lambda x: take(x, order), lambda x: x, x)

        return ge.while_loop(lambda state: state[0] < 4, step, (0, x))[1]

    order = np.array([1, 2, 3, 4, 0])
    np.testing.assert_array_equal(function(X[0], order), np.roll(X[0], -3))
    with pytest.raises(errors.BoundsError, match="custom op Take"):
        function(X[0], order + 1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_floats_are_widened(take, dtype):
    np.testing.assert_array_equal(take(X[0].astype(dtype), [4, -5]), X[0, [4, 0]].astype(dtype), strict=True)


def test_exceptions_and_files(take, tmp_path, monkeypatch):
    model = ge.jit(take).compile(X[0], np.array([0]))
    model.save(tmp_path / "a.om")
    ge.load(tmp_path / "a.om").save(tmp_path / "b.om")
    assert b"IndexError\x94" not in (tmp_path / "b.om").read_bytes()  # as in Numba's pickles
    with pytest.raises(errors.UnsupportedError, match=r"b\.om.*custom op Take.*trust_code=False"):
        ge.load(tmp_path / "b.om", trust_code=False)
    cached = ge.load(tmp_path / "b.om")
    monkeypatch.setattr(program_form, "tag", lambda: {"compiler": "a later one"})
    recompiled = ge.load(tmp_path / "b.om")
    assert type(cached) is not type(recompiled)

    line = element.__code__.co_firstlineno + 1
    for run in lambda inputs: [take(*inputs)], model.run, cached.run, recompiled.run:
        for position, kind, message in [
            (5, IndexError, f"out of bounds (at test_kernels.py:{line} in element)"),
            (-(2**62), IndexError, "out of bounds"),
            (77, ValueError, "ValueError: 77 is unlucky (at test_kernels.py:"),
            (88, errors.CustomOpError, "AssertionError"),
        ]:
            with pytest.raises(kind, match=f"custom op Take: .*{re.escape(message)}") as caught:
                run([X[0], np.array([position])])
            assert isinstance(caught.value, ge.GEError)
        assert run([X[0], np.array([3])])[0] == X[0, 3]


@pytest.mark.parametrize("target", ["sse4", "neon"])
def test_the_code_compiles_for_other_cpus(take, target):
    graph = ge.ops.core.custom.expanded(ge.jit(take).trace(X[0], np.array([0])))
    node = graph.nodes[-1]
    caller = Caller(node.attrs["code"], tuple(value.type for value in (*node.inputs, *node.outputs)))
    code = cache.object_code(str(caller), host.TARGETS[target], caller.emit, linked=caller.code.portable.bitcode)
    assert int.from_bytes(code.data[18:20], "little") == {"sse4": 62, "neon": 183}[target]  # ELF's e_machine


def test_temporary_arrays():
    @ge.custom_kernel
    def Reverse(x, y, *, room=0):
        temporary = np.empty(len(x) + room, x.dtype)
        for k in range(len(x)):
            temporary[k] = x[k]
        for k in range(len(x)):
            y[k] = temporary[len(x) - 1 - k]

    np.testing.assert_array_equal(Reverse(X[0]), X[0, ::-1])
    with pytest.raises(errors.OutOfMemoryError, match="custom op Reverse"):
        Reverse(X[0], room=2**58)


@numba.njit
def unchecked(x):
    return x[10**9]


def endless(n):
    return endless(n + 1) if n else 0


LARGE = np.ones(10**6)


def uses_njit(x, y):
    y[0] = unchecked(x)


def writes_input(x, y):
    x[0] = 1


def has_typo(x, y):
    y[0] = x.lenght


def indexes_flat(x, y):
    y.flat[99] = 1


def prints(x, y):
    print(x[0])


def returns(x, y):
    return x[0]


def recurses(x, y):
    y[0] = endless(1)


def reads_large(x, y):
    y[0] = LARGE[len(x)]


@pytest.mark.parametrize(
    ("loops", "cause"),
    [
        (uses_njit, "out of bounds"),
        (writes_input, r"test_kernels.py, line {line}: (.|\n)*Inputs are read-only"),
        (has_typo, "test_kernels.py, line {line}: Unknown attribute 'lenght'"),
        (indexes_flat, "line {line}: an index into .flat"),
        (prints, "uses the Python interpreter"),
        (returns, "returns float32"),
        (recurses, "recursion could overflow the stack"),
        (reads_large, "a large or strided global array"),
    ],
)
def test_refusals(loops, cause):
    with pytest.raises(ge.GEError, match=cause.format(line=loops.__code__.co_firstlineno + 1)):
        ge.custom_kernel(loops)(X[0])


def test_editing_a_plugin_or_what_it_imports_changes_the_kernel(plugin):
    plugin("import _settings\n@ge.custom_kernel\ndef Stamp(x, y):\n    y[0] = _settings.value()\n")
    function = ge.jit(lambda x: es.Stamp(x))
    for value in 1, 2:
        plugin(f"def value():\n    return {value}\n", "_settings.py")
        assert function(X[0]).tolist() == [value, 0, 0, 0, 0]


GAINS = np.array([1.0, 2.0])


def gain():
    return GAINS[1]


def test_a_kernel_sees_the_present_globals_and_cells(monkeypatch):
    def loops(x, y):
        y[0] = x[0] * gain() + shift

    monkeypatch.setitem(globals(), "GAINS", GAINS.copy())
    op, expected = ge.custom_kernel(loops), np.zeros(1)
    for shift, GAINS[1] in [(0, 2), (5, 2), (5, 3)]:  # noqa: B007
        loops(np.ones(1), expected)
        assert op(np.ones(1)) == expected


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ["arena", "a", "b", "c", "mapped", "d", "e", "used", "f", "g"]]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="only glibc tells how much is allocated")
def test_an_exception_frees_the_temporaries():
    def pick(table, at):
        seen = set(range(5000))
        if at < -9:
            raise ValueError(at, len(seen))
        return table[at]

    def loops(x, y):
        table, items = np.ones(20000), [1.0]
        for k in range(20000):
            items.append(k)
        y[0] = pick(table, x[0]) + items[x[0]]

    def allocated():
        library = ctypes.CDLL(None)
        library.mallinfo2.restype = MallocInfo
        return library.mallinfo2().used + library.mallinfo2().mapped

    op = ge.custom_kernel(loops)
    for function in (op, ge.jit(op)):
        assert function(np.array([3])) == 3
        before = allocated()
        for at, error in [(10**6, IndexError), (-10, ValueError)] * 50:
            with pytest.raises(error):
                function(np.array([at]))
        assert allocated() - before < 2 << 20  # each call allocates half a megabyte


def test_equal_loops_have_one_digest_and_an_estimate_compiles_nothing():
    def code():
        def First(x, y):
            y[0] = x[0]

        graph = ge.jit(ge.custom_kernel(First)).trace(X[0])
        assert [task["name"] for task in ge.estimate(graph)["tasks"]] == ["First_0"]
        return ge.ops.core.custom.expanded(graph).nodes[-1].attrs["code"]

    first, second = code(), code()
    assert "portable" not in vars(first)
    assert first.digest == second.digest


@pytest.mark.models
def test_numbas_containers_and_maths():
    def mixture(x, y, *, mode="sum"):
        ordered = np.sort(x)
        ordered[1:] = ordered[1:] * 2
        seen = [int(item * 100) for item in x]
        for k in range(1000):
            seen.append(k)
        y[0], y[1] = len(set(seen)), ordered.sum() if mode == "sum" else 0
        y[2] = math.gamma(x[0]) + math.pow(x[1], len(x)) + math.erf(x[2]) + math.ldexp(*math.frexp(x[3]))
        y[3:] = x[: 2 if x[0] < 50 else 3]

    op, x, wanted = ge.custom_kernel(mixture), X[0].astype(np.float64), np.zeros(5)
    mixture(x, wanted)
    np.testing.assert_allclose(ge.jit(op)(x), wanted, rtol=1e-12)
    with pytest.raises(errors.ArgumentError, match="custom op mixture: ValueError"):
        op(np.full(5, 60.0))


def test_precision_modes_leave_it_in_its_own_dtypes(take):
    order = np.arange(5)[::-1]
    exact, narrow = (
        ge.jit(lambda x, order: take(x, order), precision_mode=mode).compile(X[0], order)
        for mode in ("must_keep_origin_dtype", "force_fp16")
    )
    np.testing.assert_array_equal(narrow.run([X[0], order])[0], X[0, ::-1], strict=True)
    assert "Take_0" in str(ge.compare(exact, narrow, [X[0], order])["layers"])
