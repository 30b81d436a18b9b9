"""Ops whose steps depend on the data, which run on the host."""

from __future__ import annotations

from typing import Any

from ge.errors import ArgumentError
from ge.graph import TensorType, dims, dtypes
from ge.graph.dtypes import FLOATS, I64
from ge.graph.index_maps import AXIS, LOOKUP
from ge.host_functions.irregular import distinct_rows, suppress_boxes
from ge.ops.arrays.indexing import as_int64
from ge.ops.core import Index, Other, Tensor, as_tensor, checks, guards, host, op, views, widen
from ge.ops.core import primitives as p

_COUNT = TensorType(I64, ())


@op(FLOATS)
def NonMaxSuppressionV6(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Index | None = None,
    iou_threshold: Other | None = None,
    score_threshold: Other | None = None,
    *,
    center_point_box: int = 0,
    max_boxes_size: int = 0,
) -> Tensor:
    """int32 rows (image, class, box): for each class, up to `max_output_size` boxes by falling score, on the host.

    `boxes` is [images, boxes, 4]: two opposite corners or, with `center_point_box`, a centre and a size. `scores` is
    [images, classes, boxes]. A box must score above `score_threshold`, and its intersection over union with each
    better box that was chosen must be at most `iou_threshold`. `max_boxes_size` changes nothing.
    """
    checks.rank_is("scores", scores, 3)
    images, classes, count = scores.dims
    guards.require_shape(boxes.dims, (images, count, 4), "boxes must have 4 numbers for each image and box of scores")
    if center_point_box not in (0, 1):
        raise ArgumentError(f"center_point_box cannot be {center_point_box}", "Use 0 or 1.")
    boxes, scores = widen(boxes), widen(scores)

    def given(name: str, x: Tensor | None, default: Any, dtype: dtypes.DType) -> Tensor:
        return as_tensor(default, dtype) if x is None or x.dims == (0,) else p.astype(checks.scalar(name, x), dtype)

    limit = given("max_output_size", None if max_output_size is None else as_int64(max_output_size), 0, I64)
    overlap = given("iou_threshold", iou_threshold, 0, boxes.dtype)
    has_threshold = score_threshold is not None and score_threshold.dims != (0,)
    threshold = [given("score_threshold", score_threshold, 0, boxes.dtype)] if has_threshold else []
    known = limit.value.known
    capacity = images * classes * (count if known is None else dims.minimum(dims.maximum(known.item(), 0), count))
    inputs, results = [boxes, scores, limit, overlap, *threshold], [TensorType(dtypes.I32, (capacity, 3)), _COUNT]
    rows, found = host.call(suppress_boxes, inputs, results, centered=bool(center_point_box), capacity=capacity)
    return p.narrow(rows, 0, 0, p.size_from(found))


@op(dtypes.REAL)
def Unique(x: Tensor, *, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """(y, indices, inverse, counts): the distinct elements of `x`, or slices along `axis`, found on the host.

    They ascend if `sorted`, and otherwise keep their order. `indices` has the first position of each, and `inverse`
    the place in `y` of each of `x`. NaNs count as equal.
    """
    x = views.reshaped(x, [x.value.type.size]) if axis is None else x
    at = guards.normalize_axis(axis or 0, x.ndim)
    others, length = views.other_axes(x.ndim, [at]), x.dims[at]
    rows = views.reshaped(p.transpose(widen(x), (at, *others)), [length, dims.product(x.dims[k] for k in others)])
    vector = TensorType(I64, (length,))
    firsts, inverse, counts, found = host.call(distinct_rows, [rows], [vector] * 3 + [_COUNT], ascending=sorted)
    count = p.size_from(found)
    firsts, shape = p.narrow(firsts, 0, 0, count), p.replaced(x.dims, at, count)
    y = p.gather(x, [views.place(firsts, shape, [at])], shape=shape, index=p.replaced(AXIS[: x.ndim], at, LOOKUP[0]))
    return y, firsts, inverse, p.narrow(counts, 0, 0, count)
