"""Running users' passes without generating code."""

import numpy as np

from ge.ops.core.interpreter import interpret
from ge.options import Options
from ge.passes import PassStage, PatternFusionPass, pattern
from ge.passes.user.registry import Registration
from ge.passes.user.stages import UserPasses
from tests.tracing import record


def array(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).uniform(1, 9, shape).astype(dtype)


def fusion(written, replaced, **members):
    """A pass from two functions of the inputs."""
    methods = {"only": pattern(lambda self, x: written(x)), "replacement": lambda self, x: replaced(x)}
    return type("Test", (PatternFusionPass,), methods | members)


def op_types(graph):
    return [node.type for node in graph.walk() if node.type not in ("Data", "Const")]


def apply(cls, graph, stage=PassStage.BEFORE_INFER_SHAPE):
    passes = UserPasses(Options(), [Registration(cls, cls.__name__, stage)])
    return passes.run(stage, graph), passes.tallies[0]


def outcome(cls, function, *arrays, **keywords):
    """The op types that `cls` leaves of `function`, and its reasons. The results must stay those of NumPy."""
    original = record(function, *arrays, **keywords)
    text = str(original)
    graph, tally = apply(cls, original)
    assert str(original) == text
    expected = function(*arrays)
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for actual, wanted in zip(interpret(graph, arrays), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6, strict=True)
    return op_types(graph), "\n".join(tally.declined)
