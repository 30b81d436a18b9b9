import json
from operator import add, mul, sub

from hypothesis import given
from hypothesis import strategies as st

import ge
from ge.graph import dims
from ge.model.om import graph_form, manifest, reapplying
from ge.ops.core.interpreter import interpret
from ge.ops.core.operands import leaves
from tests.ops.test_cases import CASES, check, each


def through_json(graph):
    constants = []
    form = graph_form.encode(graph, lambda x: constants.append(x) or len(constants) - 1)
    text = json.dumps(form, allow_nan=False, default=manifest.as_plain)
    return reapplying.reapply(graph_form.decode(manifest.checked(json.loads(text), manifest.Graph), constants))


@each(CASES)
def test_every_op_survives(case):
    def route(function, *arrays):
        return interpret(through_json(ge.jit(lambda *xs: list(leaves(function(*xs)))).trace(*arrays)), arrays)

    check(case, route, case.dtypes[0])


def combined(operands):
    operators = st.sampled_from([add, sub, mul, dims.floordiv, dims.mod, dims.minimum, dims.maximum])
    return st.builds(lambda apply, a, b: apply(a, b), operators, operands, operands)


@given(st.recursive(st.integers(1, 9) | st.sampled_from("mn").map(dims.Symbol), combined, max_leaves=6))
def test_a_size_keeps_its_value(size):
    decoded = graph_form.decode_dim(json.loads(json.dumps(graph_form.encode_dim(size))))
    for sizes in ({"m": 3, "n": 11}, {"m": 40, "n": 7}):
        assert dims.evaluate(decoded, sizes) == dims.evaluate(size, sizes)
