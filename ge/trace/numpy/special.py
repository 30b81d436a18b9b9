"""The common ufuncs of `scipy.special`, as formulas that fuse. They are known by name, since SciPy may be absent."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import dtypes
from ge.ops.core.handle import FUNCTIONS
from ge.ops.library.operators import Loop, call_ufunc, op_loop
from ge.ops.library.promotion import convert
from ge.trace.numpy.ufuncs import on_host

_ROOT_HALF = math.sqrt(0.5)
_TINY = float(np.finfo(np.float64).tiny)


def _logit(x: Any) -> Any:
    is_central = (x > 0.25) & (x < 0.75)
    rest = 1 - x
    return es.SelectV2(is_central, np.log1p((2 * x - 1) / rest), np.log(x / rest))


def _log_ndtr(x: Any) -> Any:
    t = x * _ROOT_HALF
    tail = es.Erfcx(abs(t)) * 0.5
    return es.SelectV2(x < 0, np.log(tail) - t * t, np.log1p(-tail * np.exp(-t * t)))


def _times_log(logarithm: np.ufunc, root: int) -> Loop:
    """Like the formulas below, it keeps what is dropped finite, since a derivative would not drop a NaN."""

    def loop(x: Any, y: Any) -> Any:
        product = x * logarithm(es.SelectV2((x == 0) & ((y <= root - 1) | (y == math.inf)), root, y))
        return es.SelectV2(x == 0, product + 0.0, product)

    return loop


def _entropy(x: Any) -> Any:
    return es.SelectV2(x == 0, 0, es.SelectV2(x < 0, -math.inf, -x * np.log(x)))


def _divergence(x: Any, y: Any, formula: Loop, at_zero: Any) -> Any:
    is_usual = ((x > 0) & (y > 0)) | (x != x) | (y != y)
    usual = formula(es.SelectV2(is_usual, x, 1), es.SelectV2(is_usual, y, 1))
    return es.SelectV2(is_usual, usual, es.SelectV2((x == 0) & (y >= 0), at_zero, math.inf))


def _relative_entropy(x: Any, y: Any) -> Any:
    ratio = x / y
    is_normal = (ratio > _TINY) & (ratio < math.inf)
    far = np.log(es.SelectV2(is_normal, ratio, x)) - np.log(es.SelectV2(is_normal, 1, y))
    return x * es.SelectV2((ratio > 0.5) & (ratio < 2), np.log1p(es.Maximum((x - y) / y, -0.75)), far)


def _huber(delta: Any, r: Any) -> Any:
    return es.SelectV2(delta < 0, math.inf, es.SelectV2(abs(r) <= delta, r * r * 0.5, delta * (abs(r) - delta * 0.5)))


def _exprel(x: Any) -> Any:
    safe = es.SelectV2(abs(x) < 1e-16, 1, x)
    return es.SelectV2(abs(x) < 1e-16, 1 + x / 2, es.SelectV2(x > 717, math.inf, np.expm1(safe) / safe))


def _in_float64(loop: Loop) -> Loop:
    return lambda *operands: convert(loop(*(convert(x, dtypes.F64) for x in operands)), operands[0].dtype)


_LOOPS: dict[str, Loop] = {
    "erf": op_loop("Erf"),
    "erfc": op_loop("Erfc"),
    "erfcx": op_loop("Erfcx"),
    "erfinv": op_loop("Erfinv"),
    "erfcinv": _in_float64(lambda x: es.Ndtri(x * 0.5) * -_ROOT_HALF),
    "ndtr": _in_float64(lambda x: es.Erfc(x * -_ROOT_HALF) * 0.5),
    "log_ndtr": _in_float64(_log_ndtr),
    "ndtri": op_loop("Ndtri"),
    "gamma": op_loop("Gamma"),
    "gammaln": lambda x: es.SelectV2(x == -math.inf, x, es.Lgamma(x)),
    "psi": op_loop("Digamma"),
    "expit": op_loop("Sigmoid"),
    "logit": _logit,
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "xlogy": _times_log(np.log, 1),
    "xlog1py": _times_log(np.log1p, 0),
    "entr": _entropy,
    "rel_entr": _in_float64(lambda x, y: _divergence(x, y, _relative_entropy, np.float64(0))),
    "kl_div": _in_float64(lambda x, y: _divergence(x, y, lambda x, y: x * np.log(x / y) - x + y, y)),
    "huber": _huber,
    "exprel": _in_float64(_exprel),
    "expm1": op_loop("Expm1"),
    "log1p": op_loop("Log1p"),
    "exp2": lambda x: es.Pow(2, x),
    "exp10": lambda x: es.Pow(10, x),
}


def _call(loop: Loop, ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    def on_reals(*operands: Any) -> Any:
        return loop(*operands) if operands[0].dtype in dtypes.FLOATS else on_host(ufunc, *operands)

    return call_ufunc(on_reals, ufunc, *args, **kwargs)


FUNCTIONS.update({f"scipy.special.{name}": functools.partial(_call, loop) for name, loop in _LOOPS.items()})
