"""Finding the arrays that may share memory, without comparing every pair."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from ge.device import abi
from ge.graph import Array


def neighbours(arrays: Sequence[Any]) -> list[list[int]]:
    """The positions of the arrays whose bounds meet another's, in groups. Anything but an array is passed over."""
    owners = [id(x if x.base is None else None) for x in arrays if isinstance(x, ndarray)]
    if id(None) not in (distinct := set(owners)) and len(distinct) == len(owners):  # each has its own memory
        return []
    groups: list[list[int]] = []
    reach = 0
    for low, high, position in sorted((*bounds(x), k) for k, x in enumerate(arrays) if isinstance(x, ndarray)):
        if low >= reach:
            groups.append([])
        groups[-1].append(position)
        reach = max(reach, high)
    return [group for group in groups if len(group) > 1]


def address(array: Array) -> int:
    """`array.ctypes.data`, but quicker."""
    return ctypes.c_size_t.from_address(id(array) + abi.ARRAY_DATA).value


def bounds(array: Array) -> tuple[int, int]:
    """The address of an array's lowest byte, and that after its highest."""
    start = address(array)
    if array.flags.forc:
        return start, start + array.nbytes
    spans = [stride * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)]
    low, high = sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)
    return start + low, start + high + array.itemsize
