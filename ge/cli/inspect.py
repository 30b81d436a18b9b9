"""`ge inspect`: what a model takes and gives, and what it is made of."""

from __future__ import annotations

import argparse
import json
from typing import Any

from rich.text import Text

from ge import compiler, loading
from ge.cli.report import estimate, new_console, plain, plain_table, shape_text
from ge.cli.units import size
from ge.frontends import choice
from ge.model import om
from ge.model.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="FILE", help="an .om file, a bundle, or an .onnx or .pb file")
    parser.add_argument("--input_shape", "--input-shape", help='symbolic sizes to report for, as in "x:1,3;y:2"')
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if choice.by_suffix(arguments.model):
        importer, options = choice.open_model(arguments.model, {"input_shape": arguments.input_shape}, "ge inspect")
        models, is_bundle = [compiler.convert(importer.graph(), options)], False
    else:
        file = om.File.at(arguments.model)
        models, is_bundle = loading.models_in(file), file.is_bundle
    if arguments.json:
        summaries = [summary(model, arguments.input_shape) for model in models]
        print(json.dumps({"models": summaries} if is_bundle else summaries[0], indent=2))
        return 0
    for number, model in enumerate(models):
        if is_bundle:
            print(f"Bundle member {number}")
        show(model, arguments.input_shape)
    return 0


def summary(model: Model, input_shape: str | None = None) -> dict[str, Any]:
    """The model's report, after its name, inputs, outputs and options."""
    report = model.report(input_shape)
    inputs, outputs = (
        [{"name": spec.name, "dtype": spec.dtype.name, "shape": list(spec.shape)} for spec in specs]
        for specs in (model.inputs, model.outputs)
    )
    options = {"soc_version": model.options.soc_version} | model.options.to_json()
    described = {"name": model.outline.name, "inputs": inputs, "outputs": outputs, "options": options}
    return described | report


def show(model: Model, input_shape: str | None = None) -> None:
    described = summary(model, input_shape)
    console = new_console()
    console.print(Text.assemble(("Model ", "bold"), plain(described["name"])))
    for side in ("input", "output"):
        rows = ((item["name"], item["dtype"], shape_text(item["shape"])) for item in described[f"{side}s"])
        console.print(plain_table((side, "dtype", "shape"), rows))
    settings = (
        (key, item if isinstance(item, str) else json.dumps(item, ensure_ascii=False))
        for key, item in described["options"].items()
    )
    console.print(plain_table(("option", "value"), settings))
    console.print(plain_table(("op", "count"), described["op_counts"].items()))
    console.print(estimate(described))
    memory = {"weights": described["weight_bytes"], "workspace": described["workspace_bytes"]}
    sizes = ((title, "depends on the sizes" if count is None else size(count)) for title, count in memory.items())
    console.print(plain_table(("memory", "size"), sizes))
