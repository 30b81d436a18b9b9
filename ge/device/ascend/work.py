"""What a task asks of a chip, in terms that hold for any chip."""

from __future__ import annotations

from typing import NamedTuple

TILE = 16  # the cube multiplies 16 x 16 by 16 x 16 half floats in a cycle


class Product(NamedTuple):
    """`batch` products of [m, k] by [k, n]. In a convolution, k runs over taps of `channels` each."""

    batch: int
    m: int
    n: int
    k: int
    channels: int
    itemsize: int  # of the operands
    left_bytes: int  # the distinct ones: a convolution's windows overlap
    is_depthwise: bool = False  # then `batch` counts the channels, and k the taps
    weight_bits: int = 0  # of a right operand that is stored narrower than it is multiplied

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def right_bits(self) -> int:
        return self.weight_bits or 8 * self.itemsize


class Access(NamedTuple):
    """A task's use of `nbytes` of a buffer that has `size`."""

    buffer: int
    nbytes: int
    size: int
    kind: str  # "input", "output", "weight" or "workspace"


class Work(NamedTuple):
    """One task. `waits` holds positions in the list of tasks."""

    ops: tuple[str, ...]  # the names of the GE ops that it works on, the main one first
    unit: str
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()
    product: Product | None = None
    vector_flops: int = 0
    vector_bytes: int = 0  # that go through the vector unit, counted once for each instruction
    row_bytes: int = 0  # of the longest row that it goes over more than once
    copies: tuple[int, ...] = ()  # the bytes of each copy that brings a matrix into or out of the cube's tiles
    stream: int = 0
    waits: tuple[int, ...] = ()
    is_after_barrier: bool = False  # whether it, and every later task, waits for all earlier ones
    runs: int = 1  # times in one run of the model

    @property
    def flops(self) -> int:
        return self.vector_flops + (self.product.flops if self.product else 0)

    @property
    def nbytes(self) -> int:
        return sum(access.nbytes for access in (*self.reads, *self.writes))
