"""The losses whose decompositions in PyTorch differ from their kernels."""

from __future__ import annotations

from typing import Any

from ge.errors import FailedAssertionError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_vector, cast
from ge.frontends.torch.registry import Call, translates
from ge.graph import dtypes
from ge.ops.core import Tensor
from ge.ops.library import requirements
from ge.ops.library.basics import positions, reshaped, widened


@translates("binary_cross_entropy")
def binary_cross_entropy(call: Call, x: Tensor, target: Tensor, weight: Any, reduction: int) -> Any:
    for name, chances in (("input", x), ("target", target)):
        message = f"all elements of binary_cross_entropy's {name} must be from 0 to 1"
        requirements.between(chances, 0, 1, FailedAssertionError, message)
    return NotImplemented


def _samples(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else es.ExpandDims(as_vector(x), 0)


def _hinge(margins: Tensor, counts: Tensor) -> Tensor:
    """The positive margins where `counts` holds, and 0 elsewhere, as for a NaN."""
    return es.SelectV2(es.LogicalAnd(counts, es.Greater(margins, 0)), margins, 0)


def _reduced(call: Call, terms: Tensor, reduction: int) -> Tensor:
    """The loss, reduced over the samples. That of a sample is the mean of its row of `terms`."""
    losses = es.ReduceMean(terms, [1])
    combine = {1: es.ReduceMean, 2: es.ReduceSum}.get(reduction)  # by PyTorch's numbers, in which 0 is none
    return combine(losses, [0]) if combine else reshaped(losses, call.shape)


@translates("multi_margin_loss")
def multi_margin_loss(
    call: Call, x: Tensor, target: Tensor, power: Any, margin: Any, weight: Any, reduction: int
) -> Any:
    x = _samples(widened(x))
    target = reshaped(target, [x.dims[0], 1])
    requirements.indices_below(target, x.dims[1], "a target of multi_margin_loss")
    margins = es.Add(es.Sub(cast(margin, x.dtype), es.GatherElements(x, target, dim=1)), x)
    terms = es.Pow(_hinge(margins, es.NotEqual(positions(x.dims[1]), target)), cast(power, x.dtype))
    return _reduced(
        call, terms if weight is None else es.Mul(terms, es.GatherV2(widened(weight), target, 0)), reduction
    )


@translates("multilabel_margin_loss_forward")
def multilabel_margin_loss(call: Call, x: Tensor, targets: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The loss, and which classes are targets. A sample's targets end at its first -1."""
    x, labels = _samples(widened(x)), _samples(targets)
    requirements.indices_below(
        es.SelectV2(es.Equal(labels, -1), 0, labels), x.dims[1], "a target of multilabel_margin_loss"
    )
    is_listed = es.ExpandDims(es.Cummin(es.GreaterEqual(labels, 0), 1), 2)
    is_target = es.ReduceAny(es.LogicalAnd(is_listed, es.Equal(es.ExpandDims(labels, 2), positions(x.dims[1]))), [1])
    margins = es.Add(es.Sub(1, es.ExpandDims(es.GatherElements(x, labels, dim=1), 2)), es.ExpandDims(x, 1))
    terms = _hinge(margins, es.LogicalAnd(is_listed, es.ExpandDims(es.LogicalNot(is_target), 1)))
    return _reduced(call, es.ReduceSum(terms, [1]), reduction), reshaped(cast(is_target, dtypes.U8), targets.dims)
