"""TF2's tensor lists and TF1's TensorArrays, with which loops read and write rows. A list is the stack of its rows.

A TensorArray has a handle, which is not used here, and a flow, which is taken to be the list.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.ops.indexing import scatter
from ge.frontends.tensorflow.registry import table, translates
from ge.ops.core import Tensor
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import filled


@dataclass(frozen=True)
class Reserved:
    """A list that has not been written to, so that the type of its rows is not known yet."""

    length: Any


def _stack(items: Tensor | Reserved) -> Tensor:
    if isinstance(items, Reserved):
        raise UnsupportedError("reading a list before it is written to is not supported")
    return items


def _length(items: Tensor | Reserved) -> Tensor:
    return es.Cast(sizes.scalar(items.length if isinstance(items, Reserved) else items.shape[0]), dst_type=np.int32)


def _written(items: Tensor | Reserved, positions: Tensor, rows: Tensor) -> Tensor:
    if isinstance(items, Reserved):
        items = filled([items.length, *rows.shape[positions.ndim :]], 0, rows.dtype)
    if positions.ndim:
        return scatter(es.TensorScatterUpdate, items, es.ExpandDims(positions, -1), rows)
    requirements.same_shape(rows.dims, items.dims[1:], "the list's new element")
    return es.DynamicUpdateSlice(items, es.ExpandDims(rows, 0), positions)


def _check_fixed(may_grow: bool) -> None:
    if may_grow:
        raise UnsupportedError("a list that grows is not supported")


@translates("TensorArrayV3")
def tensor_array(size: Tensor, *, dynamic_size: bool = False) -> tuple[None, Reserved]:
    _check_fixed(dynamic_size)
    return None, Reserved(sizes.read(size))


@translates("TensorListSetItem")
def set_item(items: Any, index: Tensor, row: Tensor, *, resize_if_index_out_of_bounds: bool = False) -> Tensor:
    _check_fixed(resize_if_index_out_of_bounds)
    return _written(items, index, row)


@translates("TensorListStack")
def stack(items: Any, row_shape: Tensor, *, num_elements: int = -1) -> Tensor:
    if num_elements != -1:
        requirements.equal(_stack(items).dims[0], num_elements, f"the list does not have {num_elements} elements")
    return _stack(items)


table(
    TensorArrayGatherV3=lambda handle, positions, items: es.GatherV2(_stack(items), positions, 0),
    TensorArrayReadV3=lambda handle, index, items: es.GatherV2(_stack(items), index, 0),
    TensorArrayScatterV3=lambda handle, positions, rows, items: _written(items, positions, rows),
    TensorArraySizeV3=lambda handle, items: _length(items),
    TensorArrayWriteV3=lambda handle, index, row, items: _written(items, index, row),
    TensorListFromTensor=lambda rows, row_shape: rows,
    TensorListGetItem=lambda items, index, row_shape: es.GatherV2(_stack(items), index, 0),
    TensorListLength=_length,
    TensorListReserve=lambda row_shape, length: Reserved(sizes.read(length)),
)
