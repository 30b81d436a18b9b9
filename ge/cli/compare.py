"""`ge compare`: run a model in two precisions, and show where they part."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from typing import Any

from rich.table import Column

from ge import compiler
from ge.cli import model_flags
from ge.cli.model_flags import PRECISION_FLAGS, SHARED_FLAGS, is_om
from ge.cli.report import new_console, plain, table
from ge.errors import ArgumentError
from ge.loading import load
from ge.model.model import Model
from ge.options import Options
from ge.options.precision import NARROWINGS, SPELLINGS
from ge.profiling.comparison import compare

_FIGURES = {"largest": ".3g", "max_error": ".1e", "relative_error": ".1e", "cosine": ".5f"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx, .pb or .om file, run in force_fp16 unless a flag says otherwise")
    model_flags.add_inputs(parser)
    add("--reference", metavar="MODE|FILE", default="force_fp32", help="a mode (default: force_fp32), or an .om file")
    model_flags.add(parser, (*PRECISION_FLAGS, *SHARED_FLAGS))
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    reference, model = _models(arguments)
    result = compare(reference, model, model_flags.inputs(reference, arguments))
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        _show(result, is_random=not model_flags.sources(arguments))
    return 0


def _models(arguments: argparse.Namespace) -> tuple[Model, Model]:
    shared, precision = (model_flags.given(arguments, names) for names in (SHARED_FLAGS, PRECISION_FLAGS))
    stored = load(arguments.model) if is_om(arguments.model) else None
    if stored:  # its inputs are settled, so input_shape only sizes the generated ones
        shared = {"soc_version": stored.options.soc_version, **shared}
        shared.pop("input_shape", None)

    def built(settings: Mapping[str, Any]) -> Model:
        if stored and (mode := stored.options.precision_mode) in NARROWINGS:
            raise ArgumentError(
                f"{arguments.model} was converted with {mode}, so it cannot be run in another precision",
                "Give the source model, or only a float32 .om as --reference.",
            )
        return compiler.compile(stored.graph if stored else arguments.model, **shared, **settings)

    tested = precision if precision.keys() & SPELLINGS.keys() else {"precision_mode": "force_fp16", **precision}
    Options.parse(shared | tested)  # a bad flag is reported before anything is compiled
    if is_om(arguments.reference):
        return load(arguments.reference), stored if stored and not precision else built(tested)
    is_newer = arguments.reference.strip().lower() in SPELLINGS["precision_mode_v2"]
    return built({"precision_mode_v2" if is_newer else "precision_mode": arguments.reference}), built(tested)


def _show(result: Mapping[str, Any], is_random: bool) -> None:
    console = new_console()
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
            cells.append(f"FIRST: {row['overflows']}" if is_first else row["overflows"] or "")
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
