"""The key and value caches of attention."""

from __future__ import annotations

import numpy as np

from ge.errors import AxisError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.ops import checks, guards
from ge.ops.tensor import Tensor


@translates("TensorScatter")
def tensor_scatter(node: Node, cache: Tensor, update: Tensor, write_indices: Tensor | None = None) -> Tensor:
    checks.one_of("mode", node["mode"], ("linear", "circular"))
    axis = guards.normalize_axis(node["axis"], cache.ndim)
    if axis == 0:
        raise AxisError("axis 0 is the batch", "Name the axis of the sequence.")
    kept, given = (x.dims[:axis] + x.dims[axis + 1 :] for x in (cache, update))
    guards.require_shape(kept, given, f"the cache and the update differ on an axis other than {axis}")
    if write_indices is None:
        return es.DynamicUpdateSlice(cache, update, [0] * cache.ndim)
    checks.channel_vector("write_indices", write_indices, cache.dims[0])
    steps = es.Unsqueeze(np.arange(update.shape[axis], like=update), axes=range(1, cache.ndim - axis))
    places, capacity = es.Unsqueeze(write_indices, axes=range(1, cache.ndim)) + steps, cache.shape[axis]
    # A negative place must not count from the end, so it is moved out of range.
    places = places % capacity if node["mode"] == "circular" else np.where(places < 0, places - capacity, places)
    return es.ScatterElements(cache, es.BroadcastTo(places, update.shape), update, axis=axis)
