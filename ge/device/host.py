"""The machine that stands in for the device: its vector unit, its caches, and how many of its cores we may use."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ge.errors import ArgumentError
from ge.support import locks

MAX_THREADS = 256

# Where Linux's auxiliary vector has each of these, as an entry and a bit in it. LLVM's list lacks the dot products.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_FEATURES = {"neon": (_AT_HWCAP, 1), "dotprod": (_AT_HWCAP, 20), "sve": (_AT_HWCAP, 22), "i8mm": (_AT_HWCAP2, 13)}


class Caches(NamedTuple):
    """The bytes of a core's first- and second-level data caches. They size blocks, but never order a sum.

    The defaults serve a named target, whose code is the same everywhere, and a system that does not say.
    """

    first: int = 48 << 10
    second: int = 1 << 20


@dataclass(frozen=True)
class Target:
    """What kernels are compiled for."""

    triple: str
    cpu: str
    features: frozenset[str]
    caches: Caches = field(default_factory=Caches)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def converts_half(self) -> bool:
        """Whether instructions convert between float16 and float32."""
        return not self.is_x86 or "f16c" in self.features

    @property
    def mixes_signs(self) -> bool:
        """Whether bytes are multiplied as unsigned times signed ones, rather than as two of a kind."""
        return self.is_x86 or "i8mm" in self.features

    @property
    def has_spare_adders(self) -> bool:
        """Whether a core can add as many vectors as it multiplies, at the same time, and has 32 registers for that."""
        return self.cpu in ("znver4", "znver5") and self.vector_bytes == 64

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def tag(self) -> str:
        """What a machine must have to run the code. With other caches it still gives the same results."""
        return f"{self.triple} {self.cpu} {','.join(sorted(self.features))}"


_SSE4 = frozenset({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2"})
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
TARGETS = {
    "sse4": Target("x86_64-unknown-linux-gnu", "x86-64-v2", _SSE4),
    "avx2": Target("x86_64-unknown-linux-gnu", "x86-64-v3", _AVX2),
    "avxvnni": Target("x86_64-unknown-linux-gnu", "x86-64-v3", _AVX2 | {"avxvnni"}),
    "avx512": Target("x86_64-unknown-linux-gnu", "x86-64-v4", _AVX512),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
    "dotprod": Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon", "dotprod"})),
}


class Cpu:
    """The processor that this process runs on."""

    @functools.cached_property
    def native(self) -> Target:
        with locks.uninterrupted():
            return _ask_llvm()


shared = Cpu()


def _ask_llvm() -> Target:
    try:
        features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
        features = frozenset()
    triple = llvm.get_process_triple()
    if triple.startswith("aarch64") and "linux" in triple:
        entry = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        features |= {name for name, (kind, bit) in _ARM_FEATURES.items() if entry(kind) >> bit & 1}
    return Target(triple, llvm.get_host_cpu_name(), features, _read_caches())


def _read_caches(root: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> Caches:
    """Those of the first core, so that every process gets the same answer where cores differ."""
    sizes = dict(enumerate(Caches(), 1))
    for folder in root.glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))) > 0:
                sizes[int(level)] = kibibytes << 10
    return Caches(sizes[1], sizes[2])


def target() -> Target:
    """This CPU, or the subset of it that GE_CPU_TARGET names."""
    native, name = shared.native, os.environ.get("GE_CPU_TARGET", "").strip().lower()
    if name in ("", "native"):
        return native
    usable = [key for key, item in TARGETS.items() if item.features <= native.features]
    if name not in usable:
        raise ArgumentError(f"GE_CPU_TARGET={name} does not run on this CPU", f"Use one of {['native', *usable]}.")
    return Target(native.triple, TARGETS[name].cpu, TARGETS[name].features)


def _cpu_quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """A container's share of CPUs, from cgroup version 2 or 1."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in files).split())
        except (OSError, ValueError):
            continue
        if quota > 0 and period > 0:
            return quota / period
    return math.inf


def thread_count() -> int:
    """GE_NUM_THREADS, or else the CPUs that this process may use."""
    setting = os.environ.get("GE_NUM_THREADS", "").strip()
    if not setting:
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(math.ceil(min(cpus, _cpu_quota())), MAX_THREADS)
    if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
        raise ArgumentError(f"GE_NUM_THREADS={setting} is not a thread count", f"Use 1 to {MAX_THREADS}.")
    return int(setting)
