"""The derivatives and the batching of NumPy's functions, on the calls of `tests/trace/numpy/calls.txt`."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.ops.core.operands import leaves
from tests.marks import sampled
from tests.trace.numpy.decorated import _names, function_of
from tests.trace.numpy.test_coverage import CALLS, UFUNCS, arrays, calls_of
from tests.trace.transforms.oracles import check_derivatives, check_vmap, interpreted

pytestmark = pytest.mark.filterwarnings("ignore")
TESTS_VALUES = (
    r"linalg.eig(vals)?\(|real_if_close|roots|poly\(|trim_zeros"  # for a result's type, which a model cannot do
)
ROUNDS = "'f4'|complex64"
HAS_FREE_PHASES = r"eigh\(|svd\("  # test_linear_algebra.py has what does not depend on those
UNEVEN = r"bincount|x.compress|unique\(holes|intersect1d|delete\(v|polymul|polydiv|lstsq"  # by data, but not on these


def listed_without_derivative():
    page = (Path(ge.__file__).parents[1] / "docs/transformations.md").read_text()
    return set(re.findall(r"(\w+)`", page.partition("## What has no derivative")[2].partition("\n## ")[0]))


def single_calls():
    for line in [*CALLS, *(call for name, ufunc in sorted(UFUNCS.items()) for call in calls_of(ufunc, name, "real"))]:
        statements, separator, results = line.rpartition("; ")
        yield from (statements + separator + ast.unparse(x) for x in ast.parse(f"[{results}]", mode="eval").body.elts)


def prepared(source, kind, seed):
    given = arrays(kind, seed)
    names = _names(source, given)
    return function_of(source, names), [given[name] for name in names]


@pytest.mark.parametrize("kind", ["real", "complex"])
@pytest.mark.parametrize("source", sampled(list(single_calls()), every=4))
def test_derivatives(source, kind):
    function, given = prepared(source, kind, 0)
    try:
        function(*map(np.copy, given))
    except (TypeError, ValueError):
        return
    if re.search(f"{TESTS_VALUES}|{ROUNDS}", source) or (kind == "complex" and re.search(HAS_FREE_PHASES, source)):
        return
    try:
        check_derivatives(function, given, interpreted)
    except ge.UnsupportedError as error:
        assert "has no derivative" in error.cause
        assert kind == "complex" or set(re.findall(r"\w+", source)) & listed_without_derivative()


@pytest.mark.parametrize("source", sampled(list(single_calls()), every=4))
def test_batching(source):
    (function, first), (_, second) = prepared(source, "real", 0), prepared(source, "real", 1)
    results = [list(leaves(function(*map(np.copy, given)))) for given in (first, second)]
    if not first or re.search(TESTS_VALUES, source) or any(np.asarray(y).dtype.kind in "OU" for y in results[0]):
        return
    if re.search(UNEVEN, source) or [np.shape(y) for y in results[0]] != [np.shape(y) for y in results[1]]:
        with pytest.raises(ge.errors.ShapeError, match="may differ within the batch"):
            interpreted(ge.vmap(function), *map(np.stack, zip(first, second, strict=True)))
    else:
        check_vmap(function, [first, second], interpreted)
