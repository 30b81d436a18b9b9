"""Many threads, calls and load cycles, a large graph, and an idle process. It exits with 1 on a miss. Linux only.

usage: python -m bench.load [threads|calls|cycles|scaling|idle]...

Each measurement has a process and a kernel cache of its own. Times are CPU times.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import resource
import sys
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import acl
import ge
from ge.graph.constants import Array

THREADS, CALLS, CYCLES = 16, 1_000_000, 1000
LAYERS = 24  # the usual graph: as many as BERT-large has
FLAT_MIB = 2.0
LINEAR = 13.0  # the most that ten times the graph may cost
IDLE_SECONDS, IDLE_PERCENT = 3.0, 0.5
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
_MIB = 1 << 20

Step = Callable[[int], object]


class Row(NamedTuple):
    what: str
    value: float
    limit: float
    unit: str
    detail: str = ""


class Usage(NamedTuple):
    resident: int  # bytes
    objects: int
    mapped: int  # bytes of machine code and of files
    descriptors: int
    threads: int

    @classmethod
    def now(cls) -> Usage:
        gc.collect()
        mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = (fields[0].split("-") for fields in mappings if "x" in fields[1] or fields[4] != "0")
        return cls(
            int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(),
            len(gc.get_objects()),
            sum(int(end, 16) - int(start, 16) for start, end in spans),
            len(os.listdir("/proc/self/fd")),
            threading.active_count(),
        )


def growth(step: Step, warm_up: int, count: int) -> Usage:
    for number in range(warm_up):
        step(number)
    before = Usage.now()
    for number in range(warm_up, warm_up + count):
        step(number)
    return Usage(*(after - earlier for after, earlier in zip(Usage.now(), before, strict=True)))


# What is run. Its numbers are small and whole, so NumPy's results are exact.

WEIGHT = np.random.default_rng(0).integers(-2, 3, (64, 64)).astype(np.float32)


def layer(x: Array) -> Array:
    return np.maximum(x @ WEIGHT, 0) + np.cumsum(x, 1)


def jitted() -> Any:
    return ge.jit(layer, dynamic={"x": {0: "rows"}})


def sample(rows: int) -> Array:
    return np.random.default_rng(rows).integers(-2, 3, (rows, 64)).astype(np.float32)


def saved(folder: Path) -> Path:
    jitted().compile(sample(2)).save(path := folder / "layer.om")
    return path


def _ok(result: Any) -> Any:
    *values, code = result if isinstance(result, tuple) else (result,)
    if code:
        raise RuntimeError(acl.get_recent_err_msg())
    return values[0] if values else None


@contextmanager
def acl_model(path: Path) -> Iterator[int]:
    model = _ok(acl.mdl.load_from_file(str(path)))
    yield model
    _ok(acl.mdl.unload(model))


@contextmanager
def acl_runner(model: int, x: Array, is_async: bool = False) -> Iterator[Callable[[], Array]]:
    """All that a script makes to run `model` on `x`, a context included."""
    with ExitStack() as made:

        def kept(handle: int, destroy: Callable[[int], int]) -> int:
            made.callback(lambda: _ok(destroy(handle)))
            return handle

        kept(_ok(acl.rt.create_context(0)), acl.rt.destroy_context)
        stream = kept(_ok(acl.rt.create_stream()), acl.rt.destroy_stream)
        datasets, pointers = [kept(acl.mdl.create_dataset(), acl.mdl.destroy_dataset) for _ in range(2)], []
        for dataset in datasets:
            pointer = kept(_ok(acl.rt.malloc(x.nbytes, 0)), acl.rt.free)
            buffer = kept(acl.create_data_buffer(pointer, x.nbytes), acl.destroy_data_buffer)
            _ok(acl.mdl.add_dataset_buffer(dataset, buffer))
            pointers.append(pointer)
        desc = kept(acl.create_tensor_desc(0, x.shape, 2), acl.destroy_tensor_desc)
        _ok(acl.mdl.set_dataset_tensor_desc(datasets[0], desc, 0))
        _ok(acl.rt.memcpy(pointers[0], x.nbytes, acl.util.numpy_to_ptr(x), x.nbytes, HOST_TO_DEVICE))
        result = np.empty_like(x)
        address = acl.util.numpy_to_ptr(result)

        def run() -> Array:
            _ok(acl.rt.memset(pointers[1], x.nbytes, 0xFF, x.nbytes))  # NaNs
            if is_async:
                _ok(acl.mdl.execute_async(model, *datasets, stream))
                _ok(acl.rt.synchronize_stream(stream))
            else:
                _ok(acl.mdl.execute(model, *datasets))
            _ok(acl.rt.memcpy(address, x.nbytes, pointers[1], x.nbytes, DEVICE_TO_HOST))
            return result

        yield run


WAYS = ("ge.jit", "ge.load", "acl")


def wrong_results(way: str, folder: Path, calls: int) -> int:
    """Count wrong results when threads start a new model together. Half have rows enough to want the workers."""
    barrier = threading.Barrier(THREADS)
    with ExitStack() as stack:
        if way == "acl":
            shared: Any = stack.enter_context(acl_model(saved(folder)))
        else:
            shared = jitted() if way == "ge.jit" else ge.load(saved(folder))

        def work(number: int) -> int:
            x = sample(2 + number + number % 2 * 2000)
            expected = layer(x)
            with ExitStack() as own:
                run = partial(shared, x) if way == "ge.jit" else lambda: shared.run([x])[0]
                if way == "acl":
                    run = own.enter_context(acl_runner(shared, x, is_async=number % 4 < 2))
                barrier.wait(60)
                return sum(not np.array_equal(run(), expected) for _ in range(calls))

        with ThreadPoolExecutor(THREADS) as threads:
            return sum(threads.map(work, range(THREADS)))


def call_step(way: str, folder: Path, stack: ExitStack) -> Step:
    x = sample(2)
    run: Callable[[], object]
    if way == "acl":
        run = stack.enter_context(acl_runner(stack.enter_context(acl_model(saved(folder))), x))
    else:
        run = partial(jitted(), x) if way == "ge.jit" else partial(ge.load(saved(folder)).run, [x])
    return lambda _: run()


def cycle_step(way: str, folder: Path) -> Step:
    """Make, run and drop a model. `new kernels` compiles machine code that was never seen before."""
    path, x = saved(folder), sample(2)

    def through_acl(_: int) -> None:
        context = _ok(acl.rt.get_context())
        with acl_model(path) as model, acl_runner(model, x, is_async=True) as run:
            run()
        _ok(acl.rt.set_context(context))

    steps: dict[str, Step] = {
        "ge.jit": lambda _: jitted()(x),
        "ge.load": lambda _: ge.load(path).run([x]),
        "acl": through_acl,
        "new kernels": lambda number: ge.jit(lambda x: x * (number + 2))(x),
    }
    return steps[way]


def transformer(x: Array, weights: list[list[Array]]) -> Array:
    def normalised(x: Array) -> Array:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    for *projections, out, up, down in weights:
        q, k, v = ((x @ w).reshape(-1, 4, 16).transpose(1, 0, 2) for w in projections)
        scores = q @ k.transpose(0, 2, 1) / 4
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (scores / scores.sum(-1, keepdims=True)) @ v
        x = normalised(x + mixed.transpose(1, 0, 2).reshape(-1, 64) @ out)
        x = normalised(x + np.tanh(x @ up) @ down)
    return x


# The measurements, each of which runs in a new process


def _threads(way: str, folder: Path) -> list[Row]:
    return [Row(f"{THREADS} threads, {way}", wrong_results(way, folder, 500), 0, "wrong", f"of {THREADS * 500} calls")]


def _flat(what: str, step: Step, warm_up: int, count: int) -> list[Row]:
    start = time.process_time()
    grown = growth(step, warm_up, count)
    each = (time.process_time() - start) / (warm_up + count)
    rows = [Row(what, grown.resident / _MIB, FLAT_MIB, "MiB more", f"{each * 1e6:,.1f} us each")]
    leaks = {name: getattr(grown, name) for name in ("mapped", "descriptors")}
    return rows + [Row(what, amount, 0, name) for name, amount in leaks.items() if amount > 0]


def _calls(way: str, folder: Path) -> list[Row]:
    with ExitStack() as stack:
        return _flat(f"{CALLS:,} calls, {way}", call_step(way, folder, stack), 1000, CALLS)


def _cycles(way: str, folder: Path) -> list[Row]:
    return _flat(f"{CYCLES:,} cycles, {way}", cycle_step(way, folder), 200, CYCLES)


def _compilation(layers: int, folder: Path) -> tuple[float, float, int]:
    """A compilation's least seconds, its peak MiB of Python's and NumPy's memory, and its nodes.

    The kernels are cached first. They are the same at any depth, so their time would flatter the ratio.
    """
    x = sample(32)
    weights = [list(w) for w in np.random.default_rng(0).standard_normal((layers, 6, 64, 64), np.float32) / 8]

    def compiled(count: int) -> tuple[float, int]:
        gc.collect()
        start = time.process_time()
        model = ge.jit(lambda x: transformer(x, weights[:count])).compile(x)
        return time.process_time() - start, len(model.outline.nodes)

    compiled(2)
    seconds, nodes = min(compiled(layers) for _ in range(2))
    tracemalloc.start()  # resident memory would hide much of the smaller graph in the heap's free pages
    compiled(layers)
    return seconds, tracemalloc.get_traced_memory()[1] / _MIB, nodes


def _idle(folder: Path) -> list[Row]:
    """Measure an idle process that has the pool's workers, a stream, and a thread that waits for callbacks."""
    with acl_model(saved(folder)) as model, acl_runner(model, sample(20_000), is_async=True) as run:
        thread = _ok(acl.util.start_thread(acl.rt.process_report, -1))
        run()
        time.sleep(0.5)  # for NumPy's own threads to stop spinning
        start = time.process_time()
        time.sleep(IDLE_SECONDS)
        percent = (time.process_time() - start) / IDLE_SECONDS * 100
        row = Row("idle", percent, IDLE_PERCENT, "% of a core", f"{threading.active_count()} threads")
        _ok(acl.util.stop_thread(thread))
    return [row]


def _with_device(measure: Callable[[Path], Any]) -> Any:
    _ok(acl.rt.set_device(0))
    with TemporaryDirectory() as folder:
        os.environ["GE_CACHE_DIR"] = folder
        return measure(Path(folder))


def _apart(measure: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_device, partial(measure, *arguments)).result()


def _scaling() -> list[Row]:
    (seconds, mib, nodes), (more_seconds, more_mib, more_nodes) = (_apart(_compilation, LAYERS * k) for k in (1, 10))
    what = f"{nodes:,} to {more_nodes:,} nodes"
    return [
        Row(f"{what}, time", more_seconds / seconds, LINEAR, "times", f"{seconds:.1f} to {more_seconds:.1f} s"),
        Row(f"{what}, memory", more_mib / mib, LINEAR, "times", f"{mib:.0f} to {more_mib:.0f} MiB"),
    ]


def _each(measure: Callable[[str, Path], list[Row]], *ways: str) -> list[Row]:
    return [row for way in ways for row in _apart(measure, way)]


PARTS: dict[str, Callable[[], list[Row]]] = {
    "threads": partial(_each, _threads, *WAYS),
    "calls": partial(_each, _calls, *WAYS),
    "cycles": partial(_each, _cycles, *WAYS, "new kernels"),
    "scaling": _scaling,
    "idle": partial(_apart, _idle),
}


def main(names: list[str]) -> int:
    if not set(names) <= PARTS.keys():
        print(__doc__)
        return 2
    rows = [row for name in names or PARTS for row in PARTS[name]()]
    table = Table("", "measured", "limit", "", "", box=box.SIMPLE_HEAD)
    for what, value, limit, unit, detail in rows:
        table.add_row(what, f"{value:.3g} {unit}", f"{limit:g}", "ok" if value <= limit else "MISS", detail)
    Console().print(table)
    return int(any(row.value > row.limit for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
