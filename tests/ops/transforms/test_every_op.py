"""Each op's derivatives against finite differences, and its batching against a loop."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all
from ge.graph.dtypes import C128, F64, FLOATS
from ge.ops.core.operands import leaves
from ge.ops.core.registry import public_ops
from tests.marks import heavy
from tests.ops.cases import T
from tests.ops.test_cases import CASES, draw, fill
from tests.trace.transforms.oracles import check_derivatives, check_vmap, compiled, interpreted

NO_DERIVATIVE = {"TreeEnsemble", "NumpyCall"}  # that of its case. test_numpy.py has the routines that have one.
OWN_DERIVATIVE = {"StopGradient", "CustomGradient"}
UNEVEN = {"NonZero", "MaskedSelect", "ReadSize", "Unique", "NonMaxSuppressionV6"}  # their sizes depend on data
each_case = pytest.mark.parametrize(
    "case", [case for case in CASES if any(isinstance(x, T) for x in leaves(case.inputs))], ids=lambda case: case.op
)
each_route = pytest.mark.parametrize("run", [interpreted, heavy(compiled)])


def prepared(case, seed):
    allowed = public_ops()[case.op].allowed
    dtype = C128 if C128 in case.dtypes else F64 if F64 in allowed and FLOATS & {*case.dtypes} else case.dtypes[0]
    random = np.random.default_rng(seed + 2)
    arrays = [draw(x, dtype, random, 2, False) for x in leaves(case.inputs) if isinstance(x, T)]
    return lambda *xs: getattr(es_all, case.op)(*fill(case.inputs, iter(xs)), **case.attrs), arrays


@each_route
@each_case
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_derivatives(case, run):
    function, arrays = prepared(case, 0)
    dtypes = {x.dtype for x in (*arrays, *leaves(function(*arrays)))}
    if case.op in NO_DERIVATIVE:
        with pytest.raises(ge.UnsupportedError, match="has no derivative"):
            check_derivatives(function, arrays, run)
    elif case.op not in OWN_DERIVATIVE and not dtypes & (FLOATS - {F64}):
        check_derivatives(function, arrays, run)


@each_route
@each_case
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_batching(case, run):
    (function, first), (_, second) = prepared(case, 0), prepared(case, 1)
    if case.op in UNEVEN:
        with pytest.raises(ge.errors.ShapeError, match="may differ within the batch"):
            ge.vmap(function)(*(x[None] for x in first))
        return
    if case.op == "RoiAlign" and run is compiled:  # it reads how many samples to take from data, with no bound
        with pytest.raises(ge.UnsupportedError, match="has no bound"):
            check_vmap(function, [first, second], run)
        return
    for mapped in {None, (0,), (len(first) - 1,)}:
        check_vmap(function, [first, second], run, mapped)
