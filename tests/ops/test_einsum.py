import numpy as np

from ge.es_api import es_all as es
from ge.ops.interpreter import interpret, lower
from tests.tracing import record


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
