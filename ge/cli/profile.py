"""`ge profile`: where a model's time and memory go, in the terminal, on a page and in a trace."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from ge import compiler
from ge.cli import model_flags
from ge.cli.model_flags import whole_number
from ge.cli.report import MEMORY_TITLES, estimated_time, new_console, plain, shape_text, table
from ge.cli.units import duration, size
from ge.errors import ArgumentError
from ge.loading import load
from ge.model import files
from ge.model.model import Model
from ge.options import Options
from ge.profiling import chrome_trace, page
from ge.profiling.record import record

_FLAGS = (*model_flags.SHARED_FLAGS, *model_flags.PRECISION_FLAGS, "enable_single_stream")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx or .om file")
    model_flags.add_inputs(parser)
    add("--output", "-o", default=".", help="the folder for NAME.profile.html and NAME.trace.json (default: this one)")
    add("--loop", "-l", type=whole_number(1), help="timed runs (default: as many as fit in a second, up to 100)")
    add("--top", type=whole_number(1), default=5, help="rows in each table of the summary (default: 5)")
    model_flags.add(parser, _FLAGS)
    add("--json", action="store_true", help="print all the figures as JSON, in place of the summary")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    folder, source = files.as_path(arguments.output), Path(arguments.model)
    model = _model(arguments)
    inputs = model_flags.inputs(model, arguments)
    about = {"name": source.name, "has_random_inputs": bool(inputs) and not model_flags.sources(arguments)}
    profile = about | record(model, inputs, arguments.loop)

    page_path, trace_path = folder / f"{source.stem}.profile.html", folder / f"{source.stem}.trace.json"
    files.make_folder(folder)
    files.write_atomically(page_path, [page.render(profile).encode()])
    files.write_atomically(trace_path, [json.dumps(chrome_trace.build(profile)).encode()])
    if arguments.json:
        print(json.dumps(profile, indent=2))
        return 0
    console = new_console()
    for part in _summary(profile, arguments.top):
        console.print(part, soft_wrap=isinstance(part, Text))
    console.print(plain(f"The page is {page_path}"), soft_wrap=True)
    console.print(plain(f"The trace for Perfetto is {trace_path}"), soft_wrap=True)
    return 0


def _model(arguments: argparse.Namespace) -> Model:
    settings = model_flags.given(arguments, _FLAGS)
    if not model_flags.is_om(arguments.model):
        return compiler.compile(arguments.model, **settings)
    if settled := sorted(settings.keys() - {"soc_version", "input_shape"}):
        raise ArgumentError(
            f"--{settled[0]} was settled when {arguments.model} was converted", "Give the ONNX model instead."
        )
    stored = load(arguments.model)
    chip = Options.parse({"soc_version": settings.get("soc_version", stored.options.soc_version)}).soc_version
    if chip == stored.options.soc_version:
        return stored
    return compiler.build(stored.graph, replace(stored.options, soc_version=chip))  # which checks that it fits


def _summary(profile: Mapping[str, Any], top: int) -> Iterator[RenderableType]:
    chip, host, memory = profile["estimated"], profile["measured"], profile["memory"]
    inputs = ", ".join(f"{item['name']}: {item['dtype']}{shape_text(item['shape'])}" for item in profile["inputs"])
    yield plain(f"{profile['name']}({inputs}){', on random inputs' if profile['has_random_inputs'] else ''}")

    yield _heading(f"Estimated on {chip['soc']['name']}", estimated_time(chip["us"], chip["low_us"], chip["high_us"]))
    yield from map(plain, chip["caveats"])
    if limits := ", ".join(f"{group['name']} {group['share']:.0%}" for group in chip["by_limit"]):
        tasks = f"Tasks: {len(chip['tasks']):,}, after {_us(chip['startup_us'])} to start the run."
        yield Text(f"{tasks} Streams: {chip['streams']}. Their time is limited by: {limits}.")
        yield _types(chip["by_type"][:top], "estimated")
        yield _slowest(chip["tasks"], "estimated", ("unit", "limit"), top)

    runs = f"the median of {host['runs']} (least: {_us(host['least_us'])}; threads: {host['threads']})"
    yield _heading("Measured on the host CPU", f"{_us(host['us'])}, {runs}")
    if host["by_type"]:
        yield Text(f"Tasks: {len(host['tasks']):,}. Run one at a time, they take {_us(host['stepped_us'])}.")
        yield _types(host["by_type"][:top], "measured")
        yield _slowest(host["tasks"], "measured", (), top)

    yield _heading("Memory", ", ".join(f"{title} {size(memory[key])}" for key, title in MEMORY_TITLES.items()))


def _us(microseconds: float) -> str:
    return duration(microseconds / 1e6)


def _heading(title: str, text: str) -> Text:
    return Text.assemble((f"\n{title}: ", "bold"), text)


def _types(groups: Sequence[Mapping[str, Any]], kind: str) -> Table:
    laid_out = table("main op", *(Column(title, justify="right") for title in ("tasks", kind, "share")))
    for group in groups:
        laid_out.add_row(plain(group["name"]), str(group["tasks"]), _us(group["us"]), f"{group['share']:.0%}")
    return laid_out


def _slowest(tasks: Sequence[Mapping[str, Any]], kind: str, labels: Sequence[str], top: int) -> Table:
    figures = (Column(title, justify="right", no_wrap=True) for title in ("runs", kind))
    laid_out = table(Column("slowest tasks", overflow="fold"), *labels, *figures)
    for task in sorted(tasks, key=lambda task: -task["us"])[:top]:
        laid_out.add_row(*(plain(task[key]) for key in ("name", *labels, "runs")), _us(task["us"]))
    return laid_out
