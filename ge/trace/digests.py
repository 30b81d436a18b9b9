"""Telling whether memory has changed, by a hash of all of it that runs at the speed of reading it."""

from __future__ import annotations

import functools
import secrets

import numpy as np

from ge.codegen.assembly.assemble import assemble
from ge.device import host
from ge.device.runtime.executor import Executable, Launcher
from ge.device.runtime.host_tasks import array_at
from ge.graph import Array, Symbol, TensorType
from ge.graph.dtypes import U8, U64
from ge.ops.core import Mode, Scope, Tensor, suspended
from ge.ops.core import primitives as p
from ge.options import Options
from ge.passes.simplify.builtin import simplify

_BLOCK_WORDS = 1024
_BLOCK_BYTES = _BLOCK_WORDS * U64.itemsize
_LEAST_HASHED = 1 << 16  # fewer bytes are quicker to copy


class Hasher:
    """UMAC's NH hash of each block: the sum of the products of each word's halves, once a random key is added to it.

    Whatever changes in a block, the chance that its hash stays is about 2**-32.
    """

    def __init__(self) -> None:
        self.keys = np.frombuffer(secrets.token_bytes(_BLOCK_BYTES), U64)
        executable = functools.cache(self._compile)
        self.launcher = functools.lru_cache(maxsize=256)(lambda blocks: Launcher(executable(), {"blocks": blocks}))

    def _compile(self) -> Executable:
        with suspended(), Scope(Mode.EXPAND) as scope:
            words = Tensor(scope, scope.add_input("words", TensorType(U64, (Symbol("blocks"), _BLOCK_WORDS))))
            keyed = p.add(words, Tensor(scope, scope.add_input("keys", TensorType(U64, (_BLOCK_WORDS,)))))
            products = p.mul(p.bit_and(keyed, 0xFFFF_FFFF), p.shift_right(keyed, 32))
            graph = scope.finish("digest", [p.reduce(products, axes=(1,), combine="add").value])
        with suspended():
            return Executable(assemble(simplify(graph), Options(), host.target()))


hasher = Hasher()  # one for the process, so that its kernel is compiled once


class Region:
    """A stretch of memory, at any alignment. It must still exist whenever its digest is taken."""

    def __init__(self, address: int, nbytes: int) -> None:
        blocks, rest = divmod(nbytes, _BLOCK_BYTES)
        self._hash = hasher.launcher(blocks) if blocks else None
        self._inputs = [array_at(address, (blocks, _BLOCK_WORDS), U64), hasher.keys]
        self._rest = array_at(address + nbytes - rest, (rest,), U8)

    def digest(self) -> bytes:
        rest = self._rest.tobytes()
        return self._hash.run(self._inputs)[0].tobytes() + rest if self._hash else rest


def digest(array: Array) -> bytes:
    """A digest of all the elements of `array`, in their order."""
    if array.nbytes < _LEAST_HASHED:
        return array.tobytes()
    is_transposed = array.flags.f_contiguous and not array.flags.c_contiguous
    dense = array.T if is_transposed else np.ascontiguousarray(array)
    return Region(dense.ctypes.data, dense.nbytes).digest() + bytes([is_transposed])
