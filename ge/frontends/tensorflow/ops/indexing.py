"""Gathers and scatters. An index out of range is an error, and a negative one never counts from the end."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ge.errors import BoundsError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.registry import table, translates
from ge.graph import dtypes
from ge.ops.core import Tensor, checks
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import cast, cropped, filled, int64, positions

Scatter = Callable[[Tensor, Tensor, Tensor], Tensor]


@translates("GatherV2")
def gather(x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    return es.GatherV2(x, indices, axis, batch_dims=batch_dims + indices.ndim if batch_dims < 0 else batch_dims)


def _ignores(bad_indices_policy: str) -> bool:
    checks.one_of("bad_indices_policy", bad_indices_policy, ("", "DEFAULT", "ERROR", "IGNORE"))
    return bad_indices_policy == "IGNORE"


def _with_spare_row(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with a further row of zeros, and `indices` with each address that lies outside `x` pointing there."""
    depth, indices = sizes.fixed(indices.shape[-1]), int64(indices)
    is_within = es.LogicalAnd(es.LessEqual(0, indices), es.Less(indices, int64(list(x.shape[:depth]))))
    spare = int64([x.shape[0], *[0] * depth][:depth])
    padded = es.Pad(x, [0, 1, *[0, 0] * (x.ndim - 1)])
    return padded, es.SelectV2(es.ReduceAll(is_within, [-1], keep_dims=True), indices, spare)


@translates("GatherNd")
def gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    if _ignores(bad_indices_policy) and indices.dims[-1] != 0:
        x, indices = _with_spare_row(x, indices)
    return es.GatherNd(x, indices)


def scatter(op: Scatter, x: Tensor, indices: Tensor, updates: Tensor, drops_bad_indices: bool = False) -> Tensor:
    indices = es.Reshape(indices, [1, 1]) if indices.ndim == 1 else indices  # TensorFlow takes no longer vector
    requirements.same_shape(updates.dims, (*indices.dims[:-1], *x.dims[sizes.fixed(indices.shape[-1]) :]), "updates")
    if drops_bad_indices:
        return cropped(op(*_with_spare_row(x, indices), updates), x.shape)
    requirements.at_most(0, indices, "an index of a scatter is negative", BoundsError)
    return op(x, indices, updates)


def _scattering(op: Scatter) -> Callable[..., Tensor]:
    def translate(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = "") -> Tensor:
        return scatter(op, x, indices, updates, _ignores(bad_indices_policy))

    return translate


def _past_nans(op: Scatter, neutral: float) -> Scatter:
    """The scatter `op`, with `neutral` for each update that is NaN, so that it changes nothing."""
    return lambda x, at, new: op(x, at, es.SelectV2(es.IsNan(new), neutral, new) if x.dtype in dtypes.FLOATS else new)


@translates("ScatterNd")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    zeros = filled(sizes.read_all(shape), 0, updates.dtype)
    return scatter(es.TensorScatterAdd, zeros, indices, updates, _ignores(bad_indices_policy))


@translates("UnsortedSegmentSum")
def unsorted_segment_sum(x: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    """The sum of each segment's rows. Those of a negative segment are dropped."""
    rows = sizes.read(count)
    requirements.at_most(segments, rows - 1, "a segment's id is not below num_segments", BoundsError)
    places = es.ExpandDims(segments, -1) if segments.ndim else es.Reshape(segments, [1, 1])
    updates = x if segments.ndim else es.ExpandDims(x, 0)
    zeros = filled([rows, *x.shape[segments.ndim :]], 0, x.dtype)
    return scatter(es.TensorScatterAdd, zeros, places, updates, drops_bad_indices=True)


@translates("Unique")
def unique(x: Tensor, *, out_idx: dtypes.DType = dtypes.I32) -> tuple[Tensor, Tensor]:
    checks.rank_is("x", x, 1)
    keys = x
    if x.dtype in dtypes.FLOATS:  # each NaN gets a key of its own, beyond infinity's, and the two zeros share one
        bits = es.Bitcast(es.Add(cast(x, dtypes.F64), 0.0), type=dtypes.I64)
        beyond = int(np.float64(np.inf).view(np.int64)) + 1
        keys = es.SelectV2(es.IsNan(x), es.Add(positions(x.shape[0]), beyond), bits)
    _, firsts, inverse, _ = es.Unique(keys, sorted=False)
    return es.GatherV2(x, firsts, 0), cast(inverse, out_idx)


table(
    Gather=lambda x, indices: es.GatherV2(x, indices, 0),
    TensorScatterAdd=_scattering(es.TensorScatterAdd),
    TensorScatterMax=_scattering(_past_nans(es.TensorScatterMax, -np.inf)),
    TensorScatterMin=_scattering(_past_nans(es.TensorScatterMin, np.inf)),
    TensorScatterSub=_scattering(lambda x, indices, updates: es.TensorScatterAdd(x, indices, es.Neg(updates))),
    TensorScatterUpdate=_scattering(es.TensorScatterUpdate),
)
