"""`ge compare`: run a model in two precisions, and show where they part."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column

from ge import compiler
from ge.cli import run_inputs
from ge.cli.inspect import plain
from ge.cli.report import table
from ge.comparison import compare
from ge.errors import ArgumentError
from ge.frontends.specializing import SpecializingModel
from ge.graph.constants import Array
from ge.graph.signature import sizes_from
from ge.loading import load
from ge.model.model import Model
from ge.options import Options, parse_input_shape
from ge.options.flags import FLAGS
from ge.options.precision import NARROWINGS, SPELLINGS

_PRECISION_FLAGS = (*SPELLINGS, "keep_dtype", "modify_mixlist")
_SHARED_FLAGS = ("soc_version", "input_shape", "out_nodes", "fusion_switch_file")
_FIGURES = {"largest": ".3g", "max_error": ".1e", "relative_error": ".1e", "cosine": ".5f"}
_FILE_WIDTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx or .om file, to be run in force_fp16 unless a flag says otherwise")
    add("inputs", nargs="*", metavar="INPUT", help="an .npz file, or a .npy or .bin for each input (default: random)")
    add("--input", "-i", help="the same, with commas between")
    add("--reference", metavar="MODE|FILE", default="force_fp32", help="a mode (default: force_fp32), or an .om file")
    for flag in (FLAGS[name] for name in (*_PRECISION_FLAGS, *_SHARED_FLAGS)):
        spellings = dict.fromkeys([f"--{flag.name}", f"--{flag.name.replace('_', '-')}"])
        add(*spellings, metavar="MODE" if flag.name in SPELLINGS else flag.form, help=flag.help)
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    reference, model = _models(arguments)
    sources = arguments.inputs + (arguments.input.split(",") if arguments.input else [])
    result = compare(reference, model, _inputs(reference, sources, arguments.input_shape))
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        _show(result, is_random=not sources)
    return 0


def _is_om(path: str) -> bool:
    return Path(path).suffix.lower() == ".om"


def _models(arguments: argparse.Namespace) -> tuple[Model, Model]:
    shared, precision = (
        {name: getattr(arguments, name) for name in names if getattr(arguments, name)}
        for names in (_SHARED_FLAGS, _PRECISION_FLAGS)
    )
    stored = load(arguments.model) if _is_om(arguments.model) else None
    if stored:  # its inputs are settled, so input_shape only sizes the generated ones
        shared = {"soc_version": stored._options.soc_version, **shared, "input_shape": None}

    def built(settings: Mapping[str, Any]) -> Model:
        if stored and (mode := stored._options.precision_mode) in NARROWINGS:
            raise ArgumentError(
                f"{arguments.model} was converted with {mode}, so it cannot be run in another precision",
                "Give the ONNX model, or only a float32 .om as --reference.",
            )
        return compiler.compile(stored._graph if stored else arguments.model, **shared, **settings)

    tested = precision if precision.keys() & SPELLINGS.keys() else {"precision_mode": "force_fp16", **precision}
    Options.parse(shared | tested)  # a bad flag is reported before anything is compiled
    if _is_om(arguments.reference):
        return load(arguments.reference), stored if stored and not precision else built(tested)
    is_newer = arguments.reference.strip().lower() in SPELLINGS["precision_mode_v2"]
    return built({"precision_mode_v2" if is_newer else "precision_mode": arguments.reference}), built(tested)


def _inputs(model: Model, sources: Sequence[str], input_shape: str | None) -> Sequence[Array]:
    shapes = parse_input_shape(input_shape or {})
    specs = run_inputs.bound(model.inputs, sizes_from(model._outline, shapes))
    if sources:
        return next(run_inputs.batches(specs, sources)).arrays
    if isinstance(model, SpecializingModel):
        raise ArgumentError(f"inputs cannot be made up, since {model._need.cause}", "Give input files.")
    return run_inputs.generated(model, specs, is_random=True).arrays


def _show(result: Mapping[str, Any], is_random: bool) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _FILE_WIDTH  # so that names stay whole, to be searched for and copied
    first = result["first_overflow"]
    for title, labels in (("layer", ("type", "dtype")), ("output", ("dtype",))):
        figures = (Column(key.replace("_", " "), justify="right") for key in (*_FIGURES, "overflows"))
        laid_out = table(Column(title, overflow="fold"), *(Column(key, overflow="fold") for key in labels), *figures)
        for row in result[f"{title}s"]:
            if title == "layer" and row["max_error"] == 0 and "float" not in row["dtype"]:
                continue  # indices and masks that agree
            is_first = title == "layer" and row["name"] == first
            cells = [row[key] for key in ("name", *labels)]
            cells += ["-" if row[key] is None else format(row[key], form) for key, form in _FIGURES.items()]
            cells.append("FIRST: " * is_first + str(row["overflows"] or ""))
            laid_out.add_row(*map(plain, cells), style="bold red" if is_first else None)
        if laid_out.rows:
            console.print(laid_out)
    lines = [f"The first overflow is in {first}." if first else "No layer overflows."]
    if first:
        lines.append("List it in --keep_dtype, with the layers after it until `largest` fits 16 bits again.")
    if result["failure"]:
        lines += ["The run stopped:", *result["failure"].splitlines()]
    if is_random:
        lines.append("The inputs were random. Real ones may give other ranges.")
    for line in lines:
        console.print(plain(line), soft_wrap=True)
