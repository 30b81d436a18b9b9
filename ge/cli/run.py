"""`ge run` and `python -m ais_bench`: run an `.om` file and time it."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ge.acl import device
from ge.ais_bench import MemorySummary, tensors
from ge.ais_bench.errors import translated
from ge.ais_bench.session import Session
from ge.cli import exits, run_inputs, run_outputs, run_summary
from ge.cli.model_flags import whole_number
from ge.cli.report import shape_text
from ge.cli.run_inputs import Batch
from ge.errors import ArgumentError, ShapeError
from ge.graph.signature import TensorSpec
from ge.support.log import log

_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(whole_number(0), text.split(",")))


def _boolean(text: str) -> bool:
    if (word := text.strip().lower()) not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(_BOOLEANS)}")
    return _BOOLEANS[word]


def add_arguments(parser: argparse.ArgumentParser, is_on_device: bool = False) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="the model and then its inputs, in place of --model and --input")
    add("--model", "-m", help="the .om file")
    add("--input", "-i", help="a folder or as many .npy or .bin files for each input, with commas between; or .npz")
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
    sizes("--dymShape_range", metavar="RANGES", help='generated inputs of every shape in ranges such as "x:1,3~8"')
    switch: dict[str, Any] = {"type": _boolean, "default": False, "metavar": "0|1"}
    add("--output_batchsize_axis", type=whole_number(0), default=0, help="where outputs are cut apart (default: 0)")
    add("--display_all_summary", **switch, help="also show the times of handing tensors over")
    checked = parser.add_argument_group("checked as on a card" if is_on_device else "checked by ais_bench").add_argument
    checked("--device", "-d", type=_numbers, default=(0,), metavar="N", help="below GE_DEVICE_COUNT (default: 0)")
    checked("--outputSize", type=_numbers, metavar="BYTES", help="the room for each output, with commas between")
    checked("--auto_set_dymdims_mode", **switch, help="each file's shape must be a gear")
    ignored = parser.add_argument_group("accepted, with no effect").add_argument
    for flag in ("--auto_set_dymshape_mode", "--debug", "--profiler", "--dump"):
        ignored(flag, **switch)
    ignored("--run_mode", metavar="MODE")
    ignored("--acl_json_path", metavar="FILE")
    parser.set_defaults(run=partial(run, is_on_device=is_on_device))


def run(arguments: argparse.Namespace, is_on_device: bool) -> int:
    """With `is_on_device`, the flags that only a card needs are checked as it would check them."""
    paths = [arguments.model, *arguments.paths] if arguments.model else arguments.paths
    if not paths:
        raise ArgumentError("no model was given", "Name an .om file first, or with --model.")
    if arguments.output_dirname and not arguments.output:
        raise ArgumentError("--output_dirname needs --output", "Give the folder that it is to be in.")
    if arguments.profiler or arguments.dump:
        log.warning("--profiler and --dump write nothing. Use `ge profile` and `ge compare`.")
    session, axis = _session(paths[0], arguments, is_on_device), arguments.output_batchsize_axis
    MemorySummary.reset()

    batch_sizes: list[int] = []
    samples: list[tuple[Sequence[Path], ...]] = []
    folder = None
    for batch in _batches(session, arguments, paths[1:] + run_inputs.split_paths(arguments.input)):
        if is_on_device and arguments.auto_set_dymdims_mode:
            shapes = {spec.name: x.shape for spec, x in zip(session.model.inputs, batch.arrays, strict=True)}
            session.sizes_of(shapes, is_gear=True)
        inputs = list(map(tensors.upload, batch.arrays))
        for _ in range(0 if batch_sizes else arguments.warmup_count):
            session.run_once(inputs)
        outputs = list(map(tensors.download, session.execute(inputs)))
        run_outputs.check_padding(session.model, batch, outputs, axis)
        batch_sizes.append(arguments.batchsize or next((len(x) for x in inputs[:1] if x.ndim), 1))
        if arguments.output:
            folder = folder or run_outputs.make_folder(Path(arguments.output), arguments.output_dirname)
            written = run_outputs.write(folder, batch, outputs, axis, arguments.outfmt.lower())
            samples += zip(batch.paths, written, strict=True)

    summary = run_summary.Summary(session.sumary().exec_time_list, batch_sizes)
    if folder:
        summary.write(f"{folder}_summary.json", {k: x for k, x in vars(arguments).items() if k != "run"}, samples)
    run_summary.show_tensors(session.model, inputs, outputs)
    if folder:
        print(exits.harmless(f"[INFO] The outputs are in {folder}"))
    summary.show(arguments.display_all_summary)
    return 0


@translated()
def _session(path: str, arguments: argparse.Namespace, is_on_device: bool) -> Session:
    if is_on_device:
        for device_id in arguments.device:
            device.check_id(device_id)
        if len(arguments.device) > 1:
            print("[INFO] The emulated devices share one CPU, so the work is done once")
    session = Session(path, arguments.acl_json_path, arguments.loop)
    if is_on_device and arguments.outputSize:
        session.set_custom_outsize(arguments.outputSize)
    if arguments.dymBatch:
        session.set_dynamic_batchsize(arguments.dymBatch)
    elif arguments.dymHW:
        session.choose_gear("image", arguments.dymHW)
    elif arguments.dymDims:
        session.set_dynamic_dims(arguments.dymDims)
    elif arguments.dymShape:
        session.set_dynamic_shape(arguments.dymShape)
    return session


def _batches(session: Session, arguments: argparse.Namespace, sources: Sequence[str]) -> Iterator[Batch]:
    model, is_random = session.model, arguments.pure_data_type == "random"
    specs = run_inputs.bound(model.inputs, session.sizes)
    if arguments.dymShape_range and sources:
        raise ArgumentError("--dymShape_range makes its own inputs", "Leave out the files, or use --dymShape.")
    if arguments.dymShape_range:
        yield from run_inputs.swept(model, arguments.dymShape_range, is_random)
    elif not sources:
        yield run_inputs.generated(model, specs, is_random)
    else:
        for batch in run_inputs.batches(specs, sources, stacks_files=bool(arguments.input)):
            _check_chosen(specs, batch)
            yield batch


def _check_chosen(specs: Sequence[TensorSpec], batch: Batch) -> None:
    for spec, array in zip(specs, batch.arrays, strict=True):
        if len(spec.shape) != array.ndim or any(
            isinstance(dim, int) and dim != size for dim, size in zip(spec.shape, array.shape, strict=True)
        ):
            raise ShapeError(
                f"input {spec.name} is {shape_text(spec.shape)}, but {batch.names[0]} gives {shape_text(array.shape)}",
                "Check the files and their order.",
            )
