"""Weights arrive with every call. They are compiled in as constants, and watched for changes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ge.model.model import Model
from ge.support import locks
from ge.support.log import log
from ge.trace.digests import Region

_FREE_REPACKINGS = 2
_MOST_MODULES = 64  # beyond this many sets of weights at once, a new one has to show that it lasts


def _region(tensor: torch.Tensor) -> Region:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return Region(tensor.data_ptr(), (last + 1) * tensor.itemsize if tensor.numel() else 0)


class Watch:
    """Tells which tensors have changed. Edits through `.data` or NumPy leave no trace, so it reads all of each."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._addresses: list[int] = []
        self._regions: list[Region] = []
        self._digests = self._read(tensors)

    def _read(self, tensors: Sequence[torch.Tensor]) -> list[bytes]:
        if (addresses := list(map(torch.Tensor.data_ptr, tensors))) != self._addresses:
            self._regions, self._addresses = list(map(_region, tensors)), addresses
        return [region.digest() for region in self._regions]

    def changed(self, tensors: Sequence[torch.Tensor]) -> set[int]:
        """The positions of those that differ from the last call's. Dynamo has checked shapes, strides and dtypes."""
        before, self._digests = self._digests, self._read(tensors)
        return {k for k, (old, new) in enumerate(zip(before, self._digests, strict=True)) if old != new}


class _Weights:
    """One module's weights, and the model that serves them."""

    def __init__(self, tensors: Sequence[torch.Tensor], forget: Callable[[Any], None]) -> None:
        self._forget = forget
        self.watch = Watch(tensors)
        self.follow(tensors)
        self.calls = 0
        self.unpacked: dict[int, int] = {}  # those that are passed as inputs, and the call in which each last changed
        self.serving: tuple[Model, list[int]] | None = None

    def follow(self, tensors: Sequence[torch.Tensor]) -> None:
        """Be forgotten when the memory of any of `tensors` is freed."""
        # A weak reference to a tensor itself would make `swap_tensors` refuse it.
        self._references = [weakref.ref(tensor.untyped_storage(), self._forget) for tensor in tensors]


class PackedModels:
    """A model for each set of weights that one graph is called with: modules of one class share their graph.

    A change packs the weights again. Packing costs far more than a call, so once that has happened a few times, a
    weight that changes is passed as an input, until it has stayed the same for a while.
    """

    def __init__(self, compile_with: Callable[[Mapping[int, torch.Tensor]], Model]) -> None:
        self._compile_with = compile_with
        self._known: dict[tuple[int, ...], _Weights] = {}
        self._general: Model | None = None  # it takes every weight as an input
        self._discarded = 0
        self._lock = locks.new()

    def serving(self, tensors: Sequence[torch.Tensor]) -> tuple[Model, list[int]]:
        """The model for the present contents of `tensors`, and the positions of those that it takes as inputs."""
        key = tuple(map(id, tensors))
        with self._lock:
            if (weights := self._known.get(key)) is None:
                weights = self._known[key] = _Weights(tensors, lambda _: self._forget(key))
                if self._discarded >= _FREE_REPACKINGS or len(self._known) > _MOST_MODULES:
                    weights.unpacked = dict.fromkeys(range(len(tensors)), 0)
            elif changed := weights.watch.changed(tensors):
                self._note_change(weights, changed)
                weights.follow(tensors)
            weights.calls += 1
            if weights.unpacked:
                self._pack_steady(weights)
            if weights.serving is None:
                weights.serving = self._build(tensors, weights), sorted(weights.unpacked)
            return weights.serving

    def _forget(self, key: tuple[int, ...]) -> None:
        if (weights := self._known.pop(key, None)) and len(weights.unpacked) < len(key):
            self._discarded += 1

    def _note_change(self, weights: _Weights, changed: set[int]) -> None:
        if stale := changed - weights.unpacked.keys():
            log.info("%d packed weights have changed", len(stale))
            weights.serving = None
            self._discarded += 1
        if self._discarded > _FREE_REPACKINGS or not stale:
            weights.unpacked.update(dict.fromkeys(changed, weights.calls))

    def _pack_steady(self, weights: _Weights) -> None:
        patience = 4 << min(self._discarded, 8)
        if weights.calls - min(weights.unpacked.values()) > patience:
            weights.unpacked = {
                k: call for k, call in weights.unpacked.items() if weights.calls - call <= patience // 2
            }
            weights.serving = None

    def _build(self, tensors: Sequence[torch.Tensor], weights: _Weights) -> Model:
        if packed := {k: tensor for k, tensor in enumerate(tensors) if k not in weights.unpacked}:
            return self._compile_with(packed)
        self._general = self._general or self._compile_with({})
        return self._general
