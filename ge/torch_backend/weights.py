"""Weights arrive with every call. They are compiled in as constants, and watched for changes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ge import locks
from ge.device.executor import array_at
from ge.graph.constants import Array
from ge.log import log
from ge.model.model import Model

_SAMPLES = 1 << 15  # elements that each call compares, shared among the weights
_LEAST_SAMPLES = 64  # of each weight
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall in step with no row or column
_FREE_REPACKINGS = 2
_MOST_MODULES = 64  # beyond this many sets of weights at once, a new one has to show that it lasts


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    try:
        return [tensor._version for tensor in tensors]
    except RuntimeError:  # a tensor that was made in inference mode has none
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _sample_counts(sizes: Sequence[int]) -> list[int]:
    """The small weights are taken whole, and the others share what is left."""
    counts, left = [0] * len(sizes), _SAMPLES
    for done, k in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        counts[k] = min(sizes[k], max(left // (len(sizes) - done), _LEAST_SAMPLES))
        left -= counts[k]
    return counts


def _sample_addresses(tensor: torch.Tensor, count: int) -> Array:
    size = tensor.numel()
    chosen = np.arange(count)
    if count < size:
        chosen = np.sort(np.append((chosen[:-1] * _GOLDEN_RATIO % 1 * size).astype(np.int64), size - 1))
    places = np.unravel_index(chosen, tuple(tensor.shape) or (1,))
    offsets = sum(place * stride for place, stride in zip(places, tensor.stride() or (0,), strict=True))
    return tensor.data_ptr() + tensor.itemsize * offsets


class Watch:
    """Tells which tensors have changed. Edits through `.data` or NumPy leave no trace, so contents are sampled too."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._stamps = self._stamp(tensors)
        groups: dict[tuple[int, int], dict[int, Array]] = {}
        for k, count in enumerate(_sample_counts([tensor.numel() for tensor in tensors])):
            if count:
                width = tensors[k].itemsize
                groups.setdefault((width, tensors[k].data_ptr() % width), {})[k] = _sample_addresses(tensors[k], count)
        # One array spans all the tensors of a group, so that one indexing reads their samples. `take` would copy
        # the whole span if it is unaligned, as weights mapped from a file may be.
        self._samples: list[tuple[Array, Array, Array, Array]] = []
        for (width, _), addresses in groups.items():
            joined = np.concatenate(list(addresses.values()))
            places = (joined - joined.min()) // width
            memory = array_at(int(joined.min()), (int(places.max()) + 1,), np.dtype(f"u{width}"))
            owners = np.repeat(list(addresses), [len(item) for item in addresses.values()])
            self._samples.append((memory, places, memory[places], owners))

    @staticmethod
    def _stamp(tensors: Sequence[torch.Tensor]) -> tuple[list[int], list[int]]:
        return _versions(tensors), list(map(torch.Tensor.data_ptr, tensors))

    def changed(self, tensors: Sequence[torch.Tensor]) -> set[int]:
        """Their positions. Dynamo has already checked their shapes, strides and dtypes."""
        stamps, changed = self._stamp(tensors), set()
        if stamps != self._stamps:
            before, after = (zip(*item, strict=True) for item in (self._stamps, stamps))
            changed = {k for k, (old, new) in enumerate(zip(before, after, strict=True)) if old != new}
        for memory, places, seen, owners in self._samples:
            if changed:  # their old memory may be gone
                remain = ~np.isin(owners, list(changed))
                places, seen, owners = places[remain], seen[remain], owners[remain]
            if (now := memory[places]).tobytes() != seen.tobytes():
                changed.update(owners[now != seen].tolist())
        return changed


class _Weights:
    """One module's weights, and the model that serves them."""

    def __init__(self, tensors: Sequence[torch.Tensor], forget: Callable[[Any], None]) -> None:
        self._forget = forget
        self.look_at(tensors)
        self.calls = 0
        self.unpacked: dict[int, int] = {}  # those that are passed as inputs, and the call in which each last changed
        self.serving: tuple[Model, list[int]] | None = None

    def look_at(self, tensors: Sequence[torch.Tensor]) -> None:
        self.watch = Watch(tensors)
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
                weights.look_at(tensors)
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
