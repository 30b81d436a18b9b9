"""An assertion raises on every route, whether or not anything uses it, and only where it runs."""

import numpy as np
import pytest

import ge
from ge.errors import DivisionByZeroError, FailedAssertionError
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret
from ge.ops.flow.assertions import require
from tests.tracing import record

GOOD, BAD = np.float32([1, 2, 3]), np.float32([1, 0, 3])


def reciprocal(x):
    require(x != 0, DivisionByZeroError, "a {zero} divisor")
    return 1 / x


def unused(x):
    reciprocal(x)
    return x + 1


def in_an_unused_branch(x):
    ge.cond(x[0] > 0, reciprocal, lambda x: x, x)
    return x + 1


def in_an_unused_loop(x):
    ge.scan(lambda total, item: (total + reciprocal(item), None), x[0], x)
    return x + 1


@pytest.mark.parametrize("function", [reciprocal, unused, in_an_unused_branch, in_an_unused_loop])
@pytest.mark.parametrize("options", [{}, {"precision_mode": "force_fp16"}])
def test_every_route_raises(function, options, tmp_path):
    traced = ge.jit(function, dynamic={"x": {0: "n"}}).trace(GOOD)
    model = ge.compile(traced, **options)
    model.save(tmp_path / "m.om")
    stored, rebuilt = ge.load(tmp_path / "m.om"), ge.load(tmp_path / "m.om", trust_code=False)
    for run in (model.run, stored.run, rebuilt.run, lambda inputs: interpret(traced, inputs)):
        np.testing.assert_allclose(run([GOOD])[0], 1 / GOOD if function is reciprocal else GOOD + 1, rtol=1e-3)
        with pytest.raises(ZeroDivisionError, match=r"a \{zero\} divisor"):
            run([BAD])
    assert ge.estimate(traced, **options)


def test_a_constant_failure_waits_for_its_branch():
    def fail(x):
        es.Assert(False, message="no")
        return x

    function = ge.jit(lambda x: ge.cond(x[1] == 0, fail, lambda x: x * 2, x))
    np.testing.assert_array_equal(function(GOOD), GOOD * 2)
    with pytest.raises(FailedAssertionError, match="no"):
        function(BAD)


def test_one_false_element_among_many():
    function, x = ge.jit(unused), np.ones((700, 1001), np.float32)
    function(x)
    x[613, 1000] = 0
    with pytest.raises(ZeroDivisionError, match=r"test_assertions\.py"):
        function(x)


def test_cutting_the_graph_drops_later_assertions():
    graph = record(lambda x: reciprocal(es.Abs(x)), GOOD)
    np.testing.assert_array_equal(ge.compile(graph, out_nodes="Abs_0:0").run([BAD])[0], BAD)
