"""Run a function of ops through a graph."""

import numpy as np

import ge
from ge.graph.dims import Symbol
from ge.graph.ir import TensorType
from ge.ops.core.operands import as_tensor
from ge.ops.core.scope import Mode, Scope
from ge.ops.core.tensor import Tensor


def record(function, *arrays, symbolic=False):
    """The graph of `function`. With `symbolic`, every size above 1 is a symbol, and equal sizes share one."""
    hints = {f"n{size}": size for array in arrays for size in array.shape if symbolic and size > 1}
    with Scope(Mode.RECORD, hints=hints) as scope:
        inputs = []
        for position, array in enumerate(arrays):
            shape = tuple(Symbol(f"n{size}") if f"n{size}" in hints else size for size in array.shape)
            inputs.append(Tensor(scope, scope.add_input(f"x{position}", TensorType(array.dtype, shape))))
        results = function(*inputs)
        results = results if isinstance(results, list | tuple) else [results]
        return scope.finish("test", [as_tensor(result).value_in(scope) for result in results])


def run(function, *arrays, symbolic=False):
    """The list of results of `function`, traced, compiled and run."""
    arrays = [np.asarray(array) for array in arrays]
    return ge.compile(record(function, *arrays, symbolic=symbolic)).run(arrays)
