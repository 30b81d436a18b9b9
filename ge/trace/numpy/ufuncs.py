"""The ufuncs that are not Python operators. Each loop gets tensors of the dtypes that NumPy chose."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import TensorType, dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.arrays.routine_tasks import name_of
from ge.ops.arrays.routines import batch_axis, routine
from ge.ops.core import Tensor, guards
from ge.ops.core.handle import FUNCTIONS, function_name, missing
from ge.ops.library.basics import broadcast, filled, widened
from ge.ops.library.operators import Loop, call_ufunc, op_loop, register
from ge.ops.library.promotion import convert


def _rounded_once(loop: Loop) -> Loop:
    """A loop of several steps, which half floats go through as float32."""
    return lambda *operands: convert(loop(*map(widened, operands)), operands[0].dtype)


def _on_floats(name: str, otherwise: bool | None = None) -> Loop:
    """The op `name`. Other dtypes give the operand itself, or the answer `otherwise`."""

    def loop(x: Tensor) -> Tensor:
        if x.dtype in dtypes.INEXACT:
            return op_loop(name)(x)
        return x if otherwise is None else filled(x.dims, otherwise, dtypes.BOOL)

    return loop


def _logical(name: str) -> Loop:
    return lambda *operands: op_loop(name)(*(convert(x, dtypes.BOOL) for x in operands))


def _log_add_exp(log_of_base: float) -> Loop:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else x * factor

    def loop(a: Tensor, b: Tensor) -> Tensor:
        greater, lesser = es.SelectV2(a < b, b, a), es.SelectV2(a < b, a, b)  # which keeps the slopes right at a tie
        gap = es.SelectV2((a == b) & es.IsInf(a), 0, lesser - greater)
        return greater + scaled(es.Log1p(es.Exp(scaled(gap, log_of_base))), 1 / log_of_base)

    return _rounded_once(loop)


def _ignoring_nan(name: str) -> Loop:
    def loop(a: Tensor, b: Tensor) -> Tensor:
        extreme = op_loop(name)(a, b)
        if a.dtype not in dtypes.FLOATS:
            return extreme
        return es.SelectV2(es.IsNan(a), b, es.SelectV2(es.IsNan(b), a, extreme))

    return loop


def _sign(x: Tensor) -> Tensor:
    return es.CopySign(es.Sign(x), x) if x.dtype == dtypes.BF16 else es.Sign(x)  # ml_dtypes keeps -0.0


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return es.SelectV2(x == 0, at_zero, es.SelectV2(x < 0, 0, es.Sign(x)))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = es.Trunc(x)
    return es.CopySign(es.SelectV2(es.IsInf(x), 0, x - whole), x), whole


def _exp2(x: Tensor) -> Tensor:
    if x.dtype not in dtypes.COMPLEX:
        return es.Pow(2, x)
    return es.Exp(es.Complex(es.Real(x) * math.log(2), es.Imag(x) * math.log(2)))


def on_host(ufunc: np.ufunc, *operands: Tensor) -> Any:
    """The loop of a ufunc that has no kernel."""
    shape = guards.broadcast_shapes(*(x.dims for x in operands))
    kinds = ufunc.resolve_dtypes((*(x.dtype for x in operands), *[None] * ufunc.nout))[ufunc.nin :]
    arrays = [broadcast(x, shape) if x.ndim else x for x in operands]
    batch = batch_axis(max(arrays, key=lambda x: x.ndim), ())
    return routine(ufunc, [TensorType(as_dtype(kind), shape) for kind in kinds], *arrays, batch=batch)


def _call_other(ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    if ufunc.signature or not name_of(ufunc):
        missing(function_name(ufunc))
    return call_ufunc(functools.partial(on_host, ufunc), ufunc, *args, **kwargs)


_OPS = {
    np.exp: "Exp",
    np.expm1: "Expm1",
    np.log: "Log",
    np.log2: "Log2",
    np.log10: "Log10",
    np.log1p: "Log1p",
    np.cbrt: "Cbrt",
    np.sin: "Sin",
    np.cos: "Cos",
    np.tan: "Tan",
    np.arcsin: "Asin",
    np.arccos: "Acos",
    np.arctan: "Atan",
    np.arctan2: "Atan2",
    np.hypot: "Hypot",
    np.sinh: "Sinh",
    np.cosh: "Cosh",
    np.tanh: "Tanh",
    np.arcsinh: "Asinh",
    np.arccosh: "Acosh",
    np.arctanh: "Atanh",
    np.fabs: "Abs",
    np.signbit: "SignBit",
    np.copysign: "CopySign",
    np.rint: "Round",
    np.maximum: "Maximum",
    np.minimum: "Minimum",
    np.fmod: "Mod",
    np.float_power: "Pow",
}
_LOOPS: dict[np.ufunc, Loop] = {
    **{ufunc: op_loop(name) for ufunc, name in _OPS.items()},
    **dict.fromkeys([np.degrees, np.rad2deg], _rounded_once(lambda x: x * (180 / math.pi))),
    **dict.fromkeys([np.radians, np.deg2rad], _rounded_once(lambda x: x * (math.pi / 180))),
    np.floor: _on_floats("Floor"),
    np.ceil: _on_floats("Ceil"),
    np.trunc: _on_floats("Trunc"),
    np.isnan: _on_floats("IsNan", otherwise=False),
    np.isinf: _on_floats("IsInf", otherwise=False),
    np.isfinite: _on_floats("IsFinite", otherwise=True),
    np.logical_and: _logical("LogicalAnd"),
    np.logical_or: _logical("LogicalOr"),
    np.logical_xor: _logical("LogicalXor"),
    np.logical_not: _logical("LogicalNot"),
    np.sign: _sign,
    np.conjugate: lambda x: es.Conj(x) if x.dtype in dtypes.COMPLEX else x,
    np.exp2: _exp2,
    np.logaddexp: _log_add_exp(1),
    np.logaddexp2: _log_add_exp(math.log(2)),
    np.fmax: _ignoring_nan("Maximum"),
    np.fmin: _ignoring_nan("Minimum"),
    np.heaviside: _heaviside,
    np.divmod: lambda a, b: (es.FloorDiv(a, b), es.FloorMod(a, b)),
    np.modf: _modf,
}
for _ufunc, _loop in _LOOPS.items():
    register(_ufunc, _loop)
FUNCTIONS[np.ufunc] = _call_other
