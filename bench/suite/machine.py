"""The machine's limits, measured on all threads: float32 FMA throughput, and the bandwidth of reading memory."""

from __future__ import annotations

import ctypes
import functools
import operator
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ge.codegen.llvm.function import Function, Variable
from ge.codegen.llvm.jit import Compilation
from ge.codegen.llvm.values import full
from ge.device import host
from ge.device.runtime.loader import Library
from ge.graph.constants import aligned_empty
from ge.graph.dtypes import F32

CHAINS = 12  # enough to hide the FMA's latency, and few enough for 16 registers
FMA_STEPS = 16_000_000  # float32 counts exactly up to 2**24
STREAM_BYTES = 1 << 30
STREAM_UNROLL = 4
RUNS = 12

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)  # a call releases the GIL


class Limits(NamedTuple):
    flops: float  # per second
    bandwidth: float  # bytes per second


def _fma_chains(width: int) -> Function:
    """Row i becomes row i * factor + addend, `steps` times. All come from memory, so LLVM can fold and merge none."""
    f = Function("fma_chains", [F32, int], host.target())
    rows, steps = f.parameters
    *starts, factor, addend = ((rows + row * width).load(full(width)) for row in range(CHAINS + 2))
    chains = [Variable(start) for start in starts]
    with f.loop(0, steps):
        for chain in chains:
            chain.set(chain.get().fma(factor, addend))
    for row, chain in enumerate(chains):
        (rows + row * width).store(chain.get(), full(width))
    return f


def _streaming_sum(width: int) -> Function:
    """The sum of `count` floats. It is returned, so that no load is dead."""
    f = Function("streaming_sum", [F32, int], host.target())
    data, count = f.parameters
    sums = [Variable(f.value(0, F32).splat(width)) for _ in range(STREAM_UNROLL)]
    with f.loop(0, count, STREAM_UNROLL * width) as start:
        for k, total in enumerate(sums):
            total.set(total.get() + (data + start + k * width).load(full(width)))
    f.leave(functools.reduce(operator.add, (total.get() for total in sums)).across(operator.add).to(count.dtype))
    return f


def _best_seconds(f: Function, buffers: np.ndarray, count: int, reset: Callable[[], None] = lambda: None) -> float:
    """The shortest time from the first start to the last finish, with one thread on each of `buffers`."""
    code = Compilation(f.finish(), f.target).run()
    library = Library([code])
    kernel = _Kernel(library.addresses[code.name])
    barrier = threading.Barrier(len(buffers))

    def run(buffer: np.ndarray) -> tuple[float, float]:
        barrier.wait()
        start = time.perf_counter()
        kernel(buffer.ctypes.data, count)
        return start, time.perf_counter()

    seconds = []
    with ThreadPoolExecutor(len(buffers)) as pool:
        for _ in range(RUNS):
            reset()
            starts, ends = zip(*pool.map(run, buffers), strict=True)
            seconds.append(max(ends) - min(starts))
    return min(seconds)


def measure() -> Limits:
    threads, width = host.thread_count(), host.target().lanes(F32)
    rows = np.empty((threads, CHAINS + 2, width), F32)
    fma_seconds = _best_seconds(_fma_chains(width), rows, FMA_STEPS, reset=lambda: rows.fill(1))
    np.testing.assert_array_equal(rows[:, :CHAINS], 1 + FMA_STEPS, "an FMA chain skipped steps")

    step = STREAM_UNROLL * width
    stream = aligned_empty((threads, STREAM_BYTES // F32.itemsize // threads // step * step), F32)
    stream.fill(1)  # untouched pages would all be the one page of zeros
    stream_seconds = _best_seconds(_streaming_sum(width), stream, stream.shape[1])
    return Limits(2 * threads * CHAINS * width * FMA_STEPS / fma_seconds, stream.nbytes / stream_seconds)
