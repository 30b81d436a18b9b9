"""The activations that an attribute names, as in a recurrent layer or a fused product."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ge.es_api import es_all as es
from ge.ops.core import Tensor, checks

Activation = Callable[[Tensor], Tensor]

# Each function, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (es.Relu, ()),
    "tanh": (es.Tanh, ()),
    "sigmoid": (es.Sigmoid, ()),
    "softplus": (es.Softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "hardswish": (es.HardSwish, ()),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda alpha, x: es.LeakyRelu(x, negative_slope=alpha), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: es.SelectV2(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda alpha, beta, x: alpha * es.Tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: es.HardSigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "elu": (lambda alpha, x: es.Elu(x, alpha=alpha), (1.0,)),
    "selu": (lambda alpha, gamma, x: es.Elu(x, alpha=alpha, scale=gamma), (1.6732632, 1.050701)),
    "parametricsoftplus": (lambda alpha, beta, x: alpha * es.Softplus(beta * x), (1.0, 1.0)),
    "clip": (lambda low, high, x: es.ClipByValue(x, low, high), (float("-inf"), float("inf"))),
}


def activation(name: str, supplies: Sequence[Iterator[float]]) -> Activation:
    """The function `name`. It takes its first and second parameters from two supplies, if it has a use for them."""
    checks.one_of("an activation", name.lower(), _ACTIVATIONS)
    function, defaults = _ACTIVATIONS[name.lower()]
    return partial(function, *map(next, supplies, defaults))
