"""Array subclasses with arithmetic of their own are refused on every way in. The others count as plain arrays."""

import numpy as np
import pytest

import ge
from ge.es_api import GraphBuilder, es_all
from tests.trace.numpy.oracle import table

PLAIN = np.array([[1, 0], [1, 1]])


class Modular(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if not all(isinstance(x, np.ndarray | int) for x in inputs):
            return NotImplemented
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options) % 2


class Labelled(np.ndarray):
    mask = "only a label"

    def __array_finalize__(self, source):
        self.label = getattr(source, "label", "")

    def __repr__(self):
        return self.label


def model():
    return ge.jit(lambda x: x + 1).compile(PLAIN)


def built(make):
    builder = GraphBuilder()
    return builder.build(make(builder, builder.create_input(shape=[2, 2], dtype=np.int64)))


def session():
    opened = ge.Session()
    opened.add_graph(0, built(lambda builder, x: x + builder.create_variable("v", PLAIN)))
    return opened


def custom():
    return ge.custom_op(lambda x, *, offset=0: x + offset, name="AddsOffset")


def trace(function):
    return ge.jit(function).trace(PLAIN)


WAYS_IN = """
    ge.jit(lambda x: x + 1)(a)
    ge.jit(lambda x: x["k"][0] + 1)(x={"k": [a]})
    ge.jit(lambda x, k: x * k, static_argnums=1).trace(PLAIN, a)
    trace(lambda x: x * a)
    trace(lambda x: a * x)
    trace(lambda x: a - x)
    trace(lambda x: a @ x)
    trace(lambda x: x == a)
    trace(lambda x: x + [a, a])
    trace(lambda x: x[ge.constant(a)])
    trace(lambda x: np.add(a, x))
    trace(lambda x: np.concatenate([a, x]))
    trace(lambda x: np.where(x > 0, x, a))
    trace(lambda x: np.average(x, weights=a))
    trace(lambda x: x.dot(a))
    trace(lambda x: np.array(a, like=x))
    trace(lambda x: x[a])
    trace(lambda x: x[0, a])
    trace(lambda x: x.copy().__setitem__(..., a) or x)
    trace(lambda x: {"k": (x, a)})
    trace(lambda x: ge.cond(x[0, 0] > 0, lambda y: y, lambda y: y, a))
    trace(lambda x: ge.cond(x[0, 0] > 0, lambda: x, lambda: a))
    trace(lambda x: ge.while_loop(lambda y: y[0, 0] < 0, lambda y: y + x, a))
    trace(lambda x: ge.scan(lambda c, y: (c + y, None), x, a)[0])
    trace(lambda x: ge.scan(lambda c, y: (c + y, None), a, x)[0])
    trace(lambda x: es.Add(x, a))
    trace(lambda x: es.ConcatV2([x, a], 0))
    ge.constant(a)
    ge.constant([a, a])
    es.Neg(a)
    es.Neg([a, a])
    es.Const(value=a)
    built(lambda builder, x: x * a)
    built(lambda builder, x: [x, a])
    built(lambda builder, x: builder.create_const(a))
    built(lambda builder, x: builder.create_const(a, np.float32))
    built(lambda builder, x: builder.create_const([a], np.float32))
    built(lambda builder, x: builder.create_variable("v", a))
    model().run([a])
    model().run({"x": a})
    ge.compare(model(), model(), [a])
    session().run_graph(0, [a])
    session().set_variable("v", a)
    custom()(a)
    custom()(PLAIN, offset=a)
"""


@table(WAYS_IN)
@pytest.mark.parametrize("a", [np.ma.array(PLAIN, mask=PLAIN == 0), PLAIN.view(np.matrix), PLAIN.view(Modular)])
def test_a_subclass_with_its_own_arithmetic_is_refused(source, a):
    with pytest.raises(ge.GEError, match=f"(is|of) a {type(a).__name__}"):
        eval(source, globals() | {"a": a, "es": es_all})


@table(WAYS_IN)
def test_a_harmless_subclass_is_taken(source, tmp_path):
    np.save(tmp_path / "a.npy", PLAIN)
    expected = repr(eval(source, globals() | {"a": PLAIN, "es": es_all}))
    for a in (np.load(tmp_path / "a.npy", mmap_mode="r"), PLAIN.view(Labelled)):
        assert repr(eval(source, globals() | {"a": a, "es": es_all})) == expected


def test_the_masked_constant_is_refused():
    with pytest.raises(ge.errors.ArgumentError, match="MaskedConstant"):
        model().run([[[1, np.ma.masked], [1, 1]]])


def test_a_compiled_function_still_refuses():
    function = ge.jit(lambda x: x * x)
    function(PLAIN)
    with pytest.raises(ge.errors.ArgumentError, match="argument x is a matrix"):
        function(PLAIN.view(np.matrix))


class Series:
    """As in pandas, its sum skips NaNs."""

    def __array__(self, dtype=None, copy=None):
        return PLAIN

    def __add__(self, other):
        return self

    def sum(self):
        return np.nansum(PLAIN)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ge.jit(lambda s: s.sum())(Series()),
        lambda: ge.jit(lambda d: d["s"].sum())({"s": Series()}),
        lambda: trace(lambda x: (x + Series()).sum()),
        lambda: trace(lambda x: np.stack([x, Series()])),
    ],
)
def test_another_librarys_array_is_not_computed_with_by_numpys_rules(call):
    with pytest.raises(ge.GEError, match="is a Series, whose arithmetic"):
        call()


def test_another_librarys_array_is_taken_where_only_its_elements_count():
    np.testing.assert_array_equal(model().run([Series()])[0], PLAIN + 1)
    np.testing.assert_array_equal(ge.jit(lambda x: x + np.asarray(Series()))(PLAIN), 2 * PLAIN)
