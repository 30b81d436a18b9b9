"""`ge run`: run an `.om` file and time it, with the flags and the output files of `ais_bench`."""

from __future__ import annotations

import argparse
import contextlib
import io
import itertools
import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ge.cli import run_inputs
from ge.cli.model_flags import whole_number
from ge.cli.report import new_console, plain, plain_table, shape_text
from ge.cli.run_inputs import Batch
from ge.cli.units import duration
from ge.device import host
from ge.errors import ArgumentError, ShapeError
from ge.graph import Array, dtypes
from ge.graph.signature import TensorSpec
from ge.loading import load
from ge.model import files
from ge.model.model import Model
from ge.serving.batching import Batcher, NoBatchError


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(whole_number(0), text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="the model and then its inputs, in place of --model and --input")
    add("--model", "-m", help="the .om file")
    add("--input", "-i", help="a .npy or .bin file or a folder for each input, with commas between; or .npz files")
    add("--output", "-o", help="a folder to write the outputs in")
    add("--output_dirname", help="the subfolder of --output (default: the date and time)")
    add("--outfmt", type=str.upper, choices=("NPY", "BIN", "TXT"), default="BIN", help="default: BIN")
    add("--loop", "-l", type=whole_number(1), default=1, help="timed runs of each batch (default: 1)")
    add("--warmup_count", type=whole_number(0), default=1, help="runs before the first timed one (default: 1)")
    add("--batchsize", type=whole_number(1), help="samples in a run, for the throughput (default: the first size)")
    add("--pure_data_type", choices=("zero", "random"), default="zero", help="the inputs, where none are given")
    sizes = parser.add_mutually_exclusive_group().add_argument
    sizes("--dymBatch", type=whole_number(1), metavar="N", help="a batch gear")
    sizes("--dymHW", type=_numbers, metavar="H,W", help="an image gear")
    sizes("--dymDims", metavar="SHAPES", help='a gear of sizes, as in "x:1,3;y:2"')
    sizes("--dymShape", metavar="SHAPES", help="values for open sizes, in the same form")
    ignored = parser.add_argument_group("accepted, with no effect").add_argument
    ignored("--device", "-d", type=_numbers, metavar="N")
    ignored("--outputSize", type=_numbers, metavar="BYTES")
    for flag in ("--debug", "--display_all_summary", "--auto_set_dymshape_mode", "--auto_set_dymdims_mode"):
        ignored(flag, metavar="0|1")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    paths = [arguments.model, *arguments.paths] if arguments.model else arguments.paths
    if not paths:
        raise ArgumentError("no model was given", "Write `ge run model.om`, or use --model.")
    if arguments.output_dirname and not arguments.output:
        raise ArgumentError("--output_dirname needs --output", "Give the folder that it is to be in.")
    model, sources = load(paths[0]), paths[1:] + run_inputs.split_paths(arguments.input)
    model.refuse_strings("ge run")
    specs = run_inputs.chosen_specs(model, arguments)
    if sources:
        batches: Any = run_inputs.batches(specs, sources)
    else:
        batches = [run_inputs.generated(model, specs, arguments.pure_data_type == "random")]

    seconds: list[float] = []
    samples, folder = 0, None
    for batch in batches:
        _check_chosen(specs, batch)
        for _ in range(0 if seconds else arguments.warmup_count):
            model.run_graph(batch.arrays)
        for _ in range(arguments.loop):
            start = time.perf_counter()
            outputs = model.run_graph(batch.arrays)
            seconds.append(time.perf_counter() - start)
        _check_padding(model, batch, outputs)
        samples += arguments.loop * (arguments.batchsize or next((len(x) for x in batch.arrays[:1] if x.ndim), 1))
        if arguments.output:
            folder = folder or _make_folder(Path(arguments.output), arguments.output_dirname)
            _write_outputs(folder, batch, outputs, arguments.outfmt.lower())

    times = {"min": min(seconds), "median": statistics.median(seconds), "mean": statistics.fmean(seconds)}
    times["max"], throughput = max(seconds), samples / sum(seconds)
    _show(model, batch.arrays, outputs, times, len(seconds), throughput)
    if folder:
        milliseconds = {key: value * 1e3 for key, value in times.items()}
        summary = {"runs": len(seconds), "host_cpu_time_ms": milliseconds, "throughput": throughput}
        files.write_atomically(f"{folder}_summary.json", [json.dumps(summary, indent=2).encode()])
        new_console().print(plain(f"The outputs are in {folder}"), soft_wrap=True)
    return 0


def _check_chosen(specs: Sequence[TensorSpec], batch: Batch) -> None:
    for spec, array in zip(specs, batch.arrays, strict=True):
        if len(spec.shape) != array.ndim or any(
            isinstance(dim, int) and dim != size for dim, size in zip(spec.shape, array.shape, strict=True)
        ):
            raise ShapeError(
                f"input {spec.name} is {shape_text(spec.shape)}, but {batch.names[0]} gives {shape_text(array.shape)}",
                "Check the files and their order.",
            )


def _has_rows(output: Array, batch: Batch) -> bool:
    return output.ndim > 0 and len(output) % batch.capacity == 0


def _check_padding(model: Model, batch: Batch, outputs: Sequence[Array]) -> None:
    """Refuse a padded batch if the padding could change the results of the user's samples."""
    if (missing := batch.capacity - len(batch.names)) == 0:
        return
    causes = [
        f"output {spec.name} is of the batch as a whole"
        for spec, output in zip(model.outputs, outputs, strict=True)
        if not _has_rows(output, batch)
    ]
    with contextlib.suppress(NoBatchError):
        if (found := Batcher(model).dependence()) and found.is_seen:
            causes.append(found.cause)
    if causes:
        raise ArgumentError(
            f"the last batch lacks {missing} of its {batch.capacity} files, and cannot be padded, since {causes[0]}",
            f"Give a multiple of {batch.capacity} files.",
        )


def _encoded(array: Array, suffix: str) -> bytes:
    if suffix == "bin":
        return array.tobytes()
    file = io.BytesIO()
    array = array.astype(dtypes.F32) if array.dtype == dtypes.BF16 else array  # neither form has bfloat16
    if suffix == "npy":
        np.save(file, array)
    elif array.size:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        np.savetxt(file, rows, "%s" if array.dtype in dtypes.FLOATS else "%d")
    return file.getvalue()


def _make_folder(parent: Path, name: str | None) -> Path:
    """Make the outputs' folder. Without a `name` it is a new one, even if another run began in the same second."""
    if name:
        files.make_folder(parent / name)
        return parent / name
    stem = time.strftime("%Y_%m_%d-%H_%M_%S")
    folder, counts = parent / stem, itertools.count(2)
    with files.file_errors(folder, "write"):
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder
            folder = parent / f"{stem}-{next(counts)}"


def _write_outputs(folder: Path, batch: Batch, outputs: Sequence[Array], suffix: str) -> None:
    """Write files for each sample: its rows of each output, or all of one that cannot be divided among them."""
    with files.file_errors(folder, "write"):
        for index, output in enumerate(outputs):
            parts = np.split(output, batch.capacity) if _has_rows(output, batch) else [output] * batch.capacity
            for name, part in zip(batch.names, parts, strict=False):
                (folder / f"{name}_{index}.{suffix}").write_bytes(_encoded(part, suffix))


def _show(
    model: Model, inputs: Sequence[Array], outputs: Sequence[Array], times: dict[str, float], runs: int, rate: float
) -> None:
    console = new_console()
    for title, specs, arrays in (("input", model.inputs, inputs), ("output", model.outputs, outputs)):
        rows = ((spec.name, x.dtype, shape_text(x.shape), _preview(x)) for spec, x in zip(specs, arrays, strict=True))
        console.print(plain_table((title, "dtype", "shape", "values"), rows))
    console.print(f"Measured on the host CPU, not on an Ascend device (threads: {host.thread_count()})")
    row = (runs, *map(duration, times.values()), f"{rate:,.1f}")
    console.print(plain_table(("runs", *times, "throughput (samples/s)"), [row]))


def _preview(array: Array, shown: int = 4) -> str:
    values = [f"{float(x):.4g}" if array.dtype in dtypes.FLOATS else str(x) for x in array.flat[:shown]]
    return " ".join([*values, "..."] if array.size > shown else values)
