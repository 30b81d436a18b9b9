"""The flags of the commands that take an ONNX or `.om` model, and run it on one set of inputs."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ge.cli import run_inputs
from ge.errors import ArgumentError
from ge.frontends.specializing import SpecializingModel
from ge.graph import Array
from ge.graph.signature import sizes_from
from ge.model.model import Model
from ge.options import parse_input_shape
from ge.options.flags import FLAGS
from ge.options.precision import SPELLINGS

PRECISION_FLAGS = (*SPELLINGS, "keep_dtype", "modify_mixlist")
SHARED_FLAGS = ("soc_version", "input_shape", "out_nodes", "fusion_switch_file")


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    """The argparse type of a whole number within these bounds."""

    def number(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(text)

    return number


def is_om(path: str) -> bool:
    return Path(path).suffix.lower() == ".om"


def add(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Add these flags of `atc`."""
    for flag in map(FLAGS.__getitem__, names):
        spellings = dict.fromkeys([f"--{flag.name}", f"--{flag.name.replace('_', '-')}"])
        parser.add_argument(*spellings, metavar="MODE" if flag.name in SPELLINGS else flag.form, help=flag.help)


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, str]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name)}


def add_inputs(parser: argparse.ArgumentParser) -> None:
    meaning = "an .npz file, or a .npy or .bin for each input (default: random)"
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=meaning)
    parser.add_argument("--input", "-i", help="the same, with commas between")


def sources(arguments: argparse.Namespace) -> list[str]:
    return arguments.inputs + run_inputs.split_paths(arguments.input)


def inputs(model: Model, arguments: argparse.Namespace) -> Sequence[Array]:
    """The first batch in the given files, or else a random one."""
    shapes = parse_input_shape(arguments.input_shape or {}, (spec.name for spec in model.inputs))
    specs = run_inputs.bound(model.inputs, sizes_from(model.interface, shapes))
    if paths := sources(arguments):
        return next(run_inputs.batches(specs, paths)).arrays
    if isinstance(model, SpecializingModel):
        raise ArgumentError(f"inputs cannot be made up, since {model.need.cause}", "Give input files.")
    return run_inputs.generated(model, specs, is_random=True).arrays
