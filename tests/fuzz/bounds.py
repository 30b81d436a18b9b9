"""Rules that carry an absolute error bound for each element through an op, which is a template of NumPy code."""

import itertools

import ml_dtypes
import numpy as np

import ge
from ge.es_api import es_all as es
from tests.fuzz.convolutions import convolution, convolution_gradients
from tests.fuzz.custom_ops import RunningCount
from tests.fuzz.draws import require

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NAMES = {"np": np, "ge": ge, "es": es} | {name: np.dtype(getattr(ml_dtypes, name, name)) for name in FLOATS + INTEGERS}
NAMES |= {"convolution": convolution, "convolution_gradients": convolution_gradients, "RunningCount": RunningCount}


def evaluate(template, operands):
    names = {f"_{position}": operand for position, operand in enumerate(operands)}
    return np.asarray(eval(template.format(*names), NAMES | names), np.float64)


def _rounding(magnitude, dtype):
    limits = ml_dtypes.finfo(dtype)
    finite = magnitude[np.isfinite(magnitude)]
    require(np.all(finite < float(limits.max) / 4))  # whether it overflows could depend on rounding
    return magnitude * float(limits.eps) + float(limits.smallest_subnormal)


def moved(template):
    """The rule for an op that only selects elements. `template` selects their bounds."""
    return lambda result, arrays, errors: evaluate(template, errors)


def within(share):
    """The rule for an op on exact operands that strays by at most a `share` of its largest result, or of 1."""

    def rule(result, arrays, errors):
        require(not any(e.any() for e in errors))
        return share * np.max(abs(result), where=np.isfinite(result), initial=1)

    return rule


def smooth(template, ulps=1):
    """The rule for an elementwise op that strays farthest at the ends of its operands' intervals."""

    def rule(result, arrays, errors):
        centre = evaluate(template, arrays)
        is_finite, spread = np.isfinite(centre), np.zeros(centre.shape)
        for signs in itertools.product((-1, 1), repeat=len(arrays)):
            end = evaluate(template, [x + sign * e for x, sign, e in zip(arrays, signs, errors, strict=True)])
            require(np.array_equal(end[~is_finite], centre[~is_finite], equal_nan=True))
            require(np.isfinite(end[is_finite]).all())
            spread = np.maximum(spread, abs(end - centre))
        return spread * 1.01 + ulps * _rounding(abs(centre) + spread, result.dtype)

    return rule


def summed(template, terms):
    """The rule for a sum of at most `terms` elements or products, in any order."""

    def rule(result, arrays, errors):
        if len(arrays) > 1 and not all(np.isfinite(x).all() for x in arrays):
            require(not any(e.any() for e in errors))  # an infinity could meet a factor of uncertain sign
        sizes = [np.where(np.isfinite(x), abs(x), 0) for x in arrays]
        largest = evaluate(template, [x + e for x, e in zip(sizes, errors, strict=True)])
        _rounding(largest * terms, result.dtype)
        return largest - evaluate(template, sizes) + (terms + 4) * _rounding(largest, result.dtype)

    return rule


def joining_a_sum(rule, terms):
    """`rule`, for an addition to a product of `terms` terms. The addend may be present while all of those are added.

    A product that is inexact has allowed for the size of its partial sums. An exact one has whole terms of at most 9,
    so the sum rounds only when it outgrows a power of two.
    """

    def widened(result, arrays, errors):
        return rule(result, arrays, errors) + terms * _rounding(abs(result.astype(np.float64)) + 40, result.dtype)

    return widened


def softmax_powers(ulps):
    """Attention subtracts a running maximum, which rounds the exponent differently, and drops subnormal weights."""

    def rule(result, arrays, errors):
        limits, exponent = ml_dtypes.finfo(result.dtype), np.where(np.isfinite(arrays[0]), abs(arrays[0]), 0)
        widened = [errors[0] + exponent * float(limits.eps)]
        return smooth("np.exp({0})", ulps)(result, arrays, widened) + 2 * float(limits.smallest_normal)

    return rule
