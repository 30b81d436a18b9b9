"""Every op against its formula in `cases`, by each route through the compiler."""

import warnings

import numpy as np
import pytest

from ge.es_api import GraphBuilder, es_all
from ge.graph import dtypes
from ge.ops.core.interpreter import interpret, lower
from ge.ops.core.operands import leaves
from ge.ops.core.registry import public_ops
from tests.marks import heavy
from tests.ops import linalg_cases  # noqa: F401
from tests.ops.attention_cases import CASES
from tests.ops.cases import B, T
from tests.tracing import run

TOLERANCE = {dtypes.F64: 1e-11, dtypes.F32: 2e-5, dtypes.F16: 1e-3, dtypes.BF16: 8e-3}
SLOW_FAMILIES = ("attention", "convolution", "einsum", "matrix", "normalization", "pooling", "resizing", "sampling")
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.op)


def draw(template, dtype, rng, batch, special):
    dtype = dtype if template.dtype is None else template.dtype
    shape = [batch if size is B else size for size in template.shape]
    if dtype == dtypes.BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in dtypes.INTEGERS:
        low = max(template.low, dtypes.limits(dtype)[0])
        return rng.integers(low, template.high, shape, endpoint=True).astype(dtype)
    values = rng.uniform(template.low, template.high, shape)
    if special:
        values = np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL_VALUES, shape), values)
    return values.astype(dtype)


def fill(inputs, arrays):
    """`inputs` with each template replaced by the next of `arrays`."""
    return [next(arrays) if isinstance(x, T) else fill(x, arrays) if isinstance(x, list) else x for x in inputs]


def check(case, route, dtype, batch=2, special=False):
    rng = np.random.default_rng(0)
    arrays = [draw(x, dtype, rng, batch, special) for x in leaves(case.inputs) if isinstance(x, T)]
    originals = [x.copy() for x in arrays]
    actual = route(lambda *xs: getattr(es_all, case.op)(*fill(case.inputs, iter(xs)), **case.attrs), *arrays)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        exact = (x.astype(np.float64) if x.dtype in dtypes.FLOATS else x for x in originals)
        expected = [np.asarray(y) for y in leaves(case.formula(*fill(case.inputs, exact)))]
        expected = [y.astype(case.result or dtype) if y.dtype == np.float64 else y for y in expected]
    for got, want in zip(leaves(actual), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype in TOLERANCE:
            tolerance = TOLERANCE[want.dtype]
            np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, tolerance, err_msg=str(dtype))
        else:
            np.testing.assert_array_equal(got, want, err_msg=str(dtype))
    assert [x.tobytes() for x in arrays] == [x.tobytes() for x in originals]


def at_once(function, *arrays):
    return function(*arrays)


def test_every_op_has_a_case():
    stateful = {name for name, op in public_ops().items() if op.function.__module__ == "ge.ops.flow.variables"}
    assert {case.op for case in CASES} == set(es_all.__all__) - stateful  # test_session.py has those


@each(CASES)
def test_at_once(case):
    for dtype in case.dtypes:
        check(case, at_once, dtype)
        check(case, at_once, dtype, batch=0)
        if case.special and dtype in dtypes.FLOATS:
            check(case, at_once, dtype, special=True)


@each([case for case in CASES if not case.elementwise])
def test_traced_with_static_sizes(case):
    check(case, run, case.dtypes[0])


def is_slow_to_compile(case):
    """With every size symbolic, windows and products take up to a second each."""
    family = public_ops()[case.op].function.__module__.rpartition(".")[2]
    return family in SLOW_FAMILIES


@each([heavy(case) if is_slow_to_compile(case) else case for case in CASES])
def test_traced_with_symbolic_sizes(case):
    def route(function, *arrays):
        return run(function, *arrays, symbolic=True)

    check(case, route, case.dtypes[0], special=case.special and case.elementwise)


@each(CASES)
def test_one_lowered_graph_serves_every_batch_size(case):
    dtype, templates = case.dtypes[0], [x for x in leaves(case.inputs) if isinstance(x, T)]
    with GraphBuilder() as builder:
        inputs = [builder.create_input(dtype=dtype if x.dtype is None else x.dtype, shape=x.shape) for x in templates]
        results = getattr(es_all, case.op)(*fill(case.inputs, iter(inputs)), **case.attrs)
    graph = lower(builder.build(results))
    sizes = [batch for batch in range(4) if all(guard.holds({B: batch}) for guard in graph.guards)]
    assert {0, 2} <= set(sizes)
    for batch in sizes:
        check(case, lambda _, *arrays: interpret(graph, arrays), dtype, batch)
