"""Joining a product with the launches that follow it: those that pad its result, and one that slides over that.

Padding is little work, but as a task of its own it runs on one thread, and takes its lines from the others' caches.
And a wide image between a pointwise and a depthwise convolution need not exist: a few lines at a time will do.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from ge.codegen.loopir import Kernel, Nest, extent, loads_in, nests, variables, volume, walk
from ge.codegen.loopir.terms import Check, Dot, Literal, Product, Serial
from ge.codegen.schedule import steps
from ge.codegen.schedule.steps import Bands, Buffer, CallOut, Launch, ReadSize, Repeat, Step, Switch
from ge.device.abi import SCRATCH_BYTES
from ge.graph import Dim, dims
from ge.graph.dtypes import F32
from ge.ops.core import primitives as p

_LEAST_BYTES = 512 * 1024  # of an image. A smaller one stays in the second-level caches in any case.
_BANDS_SHARE = 4  # the bands that are made at once take this part of the second-level cache
_MOST_BYTES = 424 * 1024  # of scratch memory. The product may need all the rest.
_LEAST_STEP = 2048  # elements; a shorter line does not pay for setting up the reader's loops
_MOST_DEPTH = 256  # a deeper product does not wait for memory
_MOST_SHARED = 1 / 10  # of an image: the overlap of two bands, which is computed twice where two threads meet
OVERSHOOT = 24  # rows that the product may compute beyond those that it is asked for


def _ascends(nest: Nest, offset: Dim) -> bool:
    """Whether the last loop writes a run of neighbours, and each run lies after the one before."""
    strides = [dims.stride(offset, variable) for variable in nest]
    if not nest or strides[-1] != 1 or any(x is None or variables(x) for x in (*strides, *map(extent, nest))):
        return False
    gaps: Any = zip(itertools.pairwise(strides), nest[1:], strict=True)
    return all(dims.is_nonnegative(outer - inner * extent(variable)) for (outer, inner), variable in gaps)


def _is_product(step: Step) -> TypeGuard[Launch]:
    if not isinstance(step, Launch) or len(step.kernel.products) != 1 or len(step.kernel.stores) != 1:
        return False
    (product,) = step.kernel.products
    return isinstance(product, Dot) and not product.groups and step.node.op is not p.scatter


def _borders(step: Step | None, result: Buffer) -> list[Kernel[Buffer]]:
    """A kernel for each of the step's stores, if all that it does is to fill pieces of `result` with constants."""
    if not isinstance(step, Launch) or step.node.op is not p.concat or not result.is_pieced:
        return []
    stores = step.kernel.stores
    if any(s.address.buffer is not result or not isinstance(s.value, Literal) or s.nest for s in stores):
        return []
    kernels = [nests.simplify(replace(step.kernel, stores=(store,))) for store in stores]
    return kernels if all(_ascends(kernel.nest, kernel.stores[0].address.offset) for kernel in kernels) else []


def _margin(kernel: Kernel[Buffer]) -> int | None:
    """How far some rows of a product can lie apart, unless it does not suit being computed in bands."""
    kernel = nests.simplify(kernel)
    (product,), offset, rows = kernel.find(Dot), kernel.stores[0].address.offset, kernel.nest[:-1]
    (left, right, *others), (k,) = product.args, product.nest
    if others or product.dtype != F32 or not dims.is_nonnegative(_MOST_DEPTH - extent(k)) or not rows:
        return None
    is_packed = all(load.buffer.contents is not None for load in loads_in(walk([right])))
    if (
        not is_packed
        or right.free != {k, kernel.nest[-1]}
        or left.free != {k, *rows}
        or not _ascends(kernel.nest, offset)
    ):
        return None
    strides: Any = [dims.stride(offset, variable) for variable in rows]
    if not all(isinstance(x, int) for x in (*strides, volume(kernel.nest[1:]))):
        return None
    margin = OVERSHOOT * strides[-1]
    for level in range(1, len(rows)):  # and what is skipped at the ends of lines and images
        gap = strides[level - 1] - strides[level] * extent(rows[level])
        margin += gap * dims.ceildiv(OVERSHOOT, volume(rows[level:]))
    return int(margin)


def fitted(bands: Bands, itemsize: int, cache_bytes: int) -> Bands:
    """With as many bands at once as suit such a cache. A schedule plans for the most, so it is the same everywhere."""
    spare = cache_bytes // _BANDS_SHARE // itemsize - bands.length
    return bands._replace(at_once=max(spare // bands.step + 1, 2))


def _bands(producer: Launch, step: Step | None) -> Bands | None:
    """How `step` reads the product's result, if it slides over a large image, and may run beside the product."""
    if not isinstance(step, Launch) or step.borders or not step.kernel.is_divisible or step.node.op is p.scatter:
        return None
    result, inputs = producer.kernel.stores[0].address.buffer.root, {x.root for x in producer.access.reads}
    if any(isinstance(term, Product | Serial | Check) for term in step.kernel.terms) or not step.kernel.inner_nests:
        return None
    if any(store.address.buffer.root in (result, *inputs) for store in step.kernel.stores) or result in inputs:
        return None
    kernel = nests.simplify(step.kernel)
    loads = [load for load in kernel.loads if load.buffer.root is result]
    if len(loads) != 1 or loads[0].args or (margin := _margin(producer.kernel)) is None:
        return None
    offset, itemsize = loads[0].offset, result.type.dtype.itemsize
    strides: Any = {variable: dims.stride(offset, variable) for variable in variables(offset)}
    if not all(isinstance(stride, int) and stride > 0 for stride in strides.values()):
        return None
    for position, line in enumerate(kernel.nest[:-2][:2]):
        within = strides.keys() - kernel.nest[: position + 1]
        length: Any = 1 + sum(strides[variable] * (extent(variable) - 1) for variable in within)
        step_size, count = strides.get(line, 0), extent(line)
        if not (isinstance(length, int) and isinstance(count, int)) or not _LEAST_STEP <= step_size < length:
            continue
        start = dims.substitute(offset, {variable.name: 0 for variable in within})
        bands = fitted(Bands(kernel, line, start, step_size, length, 2, margin), itemsize, SCRATCH_BYTES)
        is_large = (
            count * step_size * itemsize >= _LEAST_BYTES and length - step_size <= _MOST_SHARED * count * step_size
        )
        return bands if is_large and bands.room * itemsize <= _MOST_BYTES else None
    return None


def _touched(step: Step) -> Sequence[Buffer]:
    match step:
        case Launch() | CallOut():
            return step.access.buffers
        case Switch():
            return [step.selector]
        case ReadSize():
            return [step.buffer]
        case Repeat():
            return [*step.carried, *itertools.chain(*step.swaps), *filter(None, [step.flag])]


def chained(block: Sequence[Step], edges: Sequence[Buffer]) -> list[Step]:
    """The steps, with each product doing what it can of the work of those that follow it."""
    users = Counter(root for step in steps.walk(block) for root in {buffer.root for buffer in _touched(step)})
    users.update(buffer.root for buffer in edges)
    joined: list[Step] = []
    pending: list[Step | None] = [None, *reversed(block)]
    while step := pending.pop():
        if _is_product(step):
            result = step.kernel.stores[0].address.buffer
            others = users[result.root] - 1
            while borders := _borders(pending[-1], result):
                step, others = replace(step, borders=(*step.borders, *borders)), others - 1
                pending.pop()
            if others == 1 and (bands := _bands(step, pending[-1])):
                reader = pending.pop()
                assert isinstance(reader, Launch)
                step = replace(step, reader=bands, names=tuple(dict.fromkeys(step.names + reader.names)))
        joined.append(step)
    return joined
