import numpy as np

import ge
from ge.es_api import es_all as es
from ge.ops.algebra.einsum import _parse
from ge.ops.core.interpreter import interpret, lower
from tests.tracing import record, run


def random_problem(rng):
    """An equation and its operands, with diagonals, empty axes and ones that broadcast."""
    sizes = {label: rng.choice([0, 1, 2, 3, 4], p=[0.04, 0.16, 0.3, 0.3, 0.2]) for label in "abcdE"}
    subscripts, operands = [], []
    for _ in range(rng.integers(1, 5)):
        own = {label: 1 if rng.random() < 0.15 else size for label, size in sizes.items()}
        labels = "".join(rng.choice(list(sizes), rng.integers(4)))
        leading = [(), (), (2,), (3, 1), (1, 2)][rng.integers(5)]
        subscripts.append(("..." if leading else "") + labels)
        operands.append(rng.integers(-3, 4, (*leading, *(own[label] for label in labels))))
    equation = ",".join(subscripts)
    kept = [label for label in rng.permutation(list(sizes)) if label in equation and rng.random() < 0.5]
    return equation + ("" if rng.random() < 0.3 else f"->{''.join(kept)}..."), operands


def test_random_equations_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(300):
        equation, operands = random_problem(rng)
        expected = np.einsum(equation, *operands)
        graph = record(lambda *x, equation=equation: es.Einsum(x, equation=equation), *operands, symbolic=True)
        for result in (es.Einsum(operands, equation=equation), *interpret(lower(graph), operands)):
            np.testing.assert_array_equal(result, expected, equation, strict=True)


def test_infinities_and_nans_reach_what_they_reach_in_numpy():
    rng = np.random.default_rng(1)
    for number in range(400):
        equation, operands = random_problem(rng)
        special = [np.inf, -np.inf, np.inf, np.nan]
        operands = [np.where(rng.random(x.shape) < 0.1, rng.choice(special, x.shape), x) for x in operands]
        # NumPy factors a scalar out of its innermost loop, so the products are formed here before any sum.
        inputs, output = _parse(equation, [x.ndim for x in operands])
        labels = list(dict.fromkeys([*output, *(label for item in inputs for label in item)]))
        pairs = [item for x, own in zip(operands, inputs, strict=True) for item in (x, list(map(labels.index, own)))]
        with np.errstate(invalid="ignore"):
            expected = np.einsum(*pairs, range(len(labels))).sum(tuple(range(len(output), len(labels))))

        def function(*x, equation=equation):
            return es.Einsum(x, equation=equation)

        np.testing.assert_array_equal(function(*operands), expected, equation)
        if number % 20 == 0:
            np.testing.assert_array_equal(run(function, *operands, symbolic=True)[0], expected, equation)


def test_a_sum_that_overflows_early_and_a_long_chain():
    a, b = np.float32([3e38, 3e38]), np.float32([0, 1e-10])
    np.testing.assert_allclose(ge.jit(lambda a, b: np.einsum("i,j->j", a, b))(a, b), [0, 6e28], rtol=1e-6)
    chain = [np.eye(200, dtype=np.float32) + 1 for _ in range(4)]
    chain[0][0, 0], chain[3][7, 1] = np.inf, -1
    result = ge.jit(lambda *x: np.einsum("ab,bc,cd,de->ae", *x))(*chain)
    assert np.isnan(result[0, 1]) and np.isposinf(np.delete(result[0], 1)).all() and np.isfinite(result[1:]).all()
