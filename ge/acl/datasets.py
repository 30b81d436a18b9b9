"""How scripts hand tensors to a model: data buffers, tensor descriptions, and the datasets that list them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ge.acl import memory
from ge.acl.codes import AclError
from ge.acl.handles import Resource
from ge.graph.dtypes import DataType

UNDEFINED = -1  # as a dtype or a format
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NDHWC": 27, "NCDHW": 30}


@functools.cache
def element_size(dtype: int) -> int:
    try:
        return DataType(dtype).dtype.itemsize
    except ValueError:
        raise AclError(f"dtype {dtype} has no fixed size, or is not supported") from None


class Layout(NamedTuple):
    """A tensor's dtype and format, by their numbers, and its dims, with -1 for one that is unknown."""

    dtype: int
    dims: tuple[int, ...]
    format: int

    @property
    def nbytes(self) -> int:
        """The tensor's size, or 0 if that is unknown."""
        return 0 if -1 in self.dims else math.prod(self.dims) * element_size(self.dtype)


class TensorDesc(Resource):
    noun = "a tensor description"

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        super().__init__()


class DataBuffer(Resource):
    noun = "a data buffer"

    def __init__(self, address: int, size: int) -> None:
        self.point_at(address, size)
        super().__init__()

    def point_at(self, address: int, size: int) -> None:
        self.address, self.size, self._owner = address, size, memory.loans.find(address)
        self.block = memory.heap.whole_block(address, size)  # the usual case, which a run can check quickly

    def release(self) -> None:
        super().release()
        self.block = None


class Dataset(Resource):
    noun = "a dataset"

    def __init__(self) -> None:
        self.buffers: list[DataBuffer] = []
        self.layouts: dict[int, Layout] = {}
        self.awaits_shapes = False  # whether its layouts are among the results of its latest run
        self._descs: dict[int, TensorDesc] = {}
        super().__init__()

    def describe(self, index: int, layout: Layout) -> None:
        self.layouts[index] = layout
        if desc := self._descs.get(index):
            desc.layout = layout

    def describe_all(self, layouts: Sequence[Layout]) -> None:
        self.layouts.update(enumerate(layouts))
        for index, desc in list(self._descs.items()):
            desc.layout = self.layouts[index]

    def desc(self, index: int) -> TensorDesc:
        """The description of a buffer. The dataset owns it, though some scripts destroy it themselves."""
        if index not in self.layouts:
            raise AclError(f"buffer {index} has no tensor description: none was set, and no run has filled it")
        if index not in self._descs or not self._descs[index].is_live:
            self._descs[index] = TensorDesc(self.layouts[index])
        return self._descs[index]

    def release(self) -> None:
        super().release()
        for desc in self._descs.values():
            desc.release()
