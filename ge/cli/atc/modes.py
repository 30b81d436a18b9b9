"""What `atc` does in each of its modes. `flags` are the command's own, and `options` the model's."""

from __future__ import annotations

import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from ge import compiler, loading
from ge.cli import inspect
from ge.errors import GEError, ModelFileError, UnsupportedError
from ge.frontends import choice
from ge.graph import Graph
from ge.graph.names import escaped
from ge.model import files, om
from ge.model.om import describe
from ge.options import Options
from ge.options.flags import FLAGS
from ge.options.values import OptionError
from ge.passes.interface import adapting
from ge.support import progress

Flags: TypeAlias = Mapping[str, Any]

_DEFAULT_REPORT = "check_result.json"


@contextmanager
def error_code(code: str, kind: type[GEError] = GEError) -> Iterator[None]:
    """Give the errors of a stage the code that they are reported under, unless they have their own."""
    try:
        yield
    except kind as error:
        vars(error).setdefault("code", code)
        raise


def _path(flags: Flags, name: str) -> Path:
    if name not in flags:
        raise OptionError(f"--{name} is required in mode {flags.get('mode', 0)}", f"Add --{name}={FLAGS[name].form}.")
    return Path(os.path.expanduser(files.as_path(flags[name])))  # the shell leaves a ~ after = alone


def _check_writable(path: Path, source: Path) -> None:
    """Refuse a path that cannot be written, before the slow work. It does not yet make a missing folder."""
    with files.file_errors(path, "write"):
        if path.is_dir():
            raise ModelFileError(f"cannot write {path}: it is a folder", "Give the name of a file.")
        if path.is_file() and source.exists() and path.samefile(source):
            raise ModelFileError(f"cannot write {path}: it is the model that is being read", "Choose another name.")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()


def _write_json(path: Path, contents: Any) -> None:
    files.make_folder(path.parent)
    files.write_atomically(path, [json.dumps(contents, indent=2).encode(), b"\n"])


def _source(flags: Flags) -> Path:
    is_om = flags.get("mode") == "1" and ("om" in flags or "model" not in flags)
    return _path(flags, "om" if is_om else "model")


def frontend(flags: Flags) -> choice.Frontend:
    """The frontend of the model that the command names, or else the first, so that the mode reports what it lacks."""
    with suppress(GEError):
        return choice.frontend_for(_source(flags), flags.get("framework"))
    return choice.FRONTENDS[0]


def _import(flags: Flags, options: Options) -> Graph:
    with error_code("E19010", UnsupportedError):
        return frontend(flags).open(_source(flags), options).graph()


def _adapted(flags: Flags, options: Options) -> Graph:
    graph = _import(flags, options)
    return adapting.apply(graph, options.spelt_as(graph))


def _checked(work: Callable[[], Graph], source: Path, report: Path) -> Graph:
    """Do `work`, and write whether it failed, and at which of the model's nodes."""
    _check_writable(report, source)
    try:
        graph = work()
    except ModelFileError:
        raise
    except GEError as error:
        nodes: Mapping[str, list[str]] = getattr(error, "nodes", {})
        failed = [{"name": name, "type": op, "result": "failed"} for op, names in nodes.items() for name in names]
        _write_json(report, {"name": source.stem, "result": "failed", "cause": error.cause, "op": failed})
        raise
    _write_json(report, {"name": source.stem, "result": "success", "op": []})
    return graph


def _convert(flags: Flags, options: Options) -> None:
    source, stem = _path(flags, "model"), _path(flags, "output")
    if flags["output"].endswith("/") or stem.name in ("", ".."):
        raise OptionError(f"--output={flags['output']} names a folder", "Add the name of the file, without .om.")
    paths = [Path(f"{stem}.om")]
    _check_writable(paths[0], source)
    with progress.shown(sys.stdout):
        progress.report("Reading the model")
        if "check_report" in flags:
            graph = _checked(lambda: _import(flags, options), source, _path(flags, "check_report"))
        else:
            graph = _import(flags, options)
        model = compiler.convert(graph, options)
        if not options.gears and any(isinstance(d, str) for spec in model.inputs + model.outputs for d in spec.shape):
            # Newer scripts open a dynamic-shape model by this name, and older ones by the plain name.
            paths.append(Path(f"{stem}_linux_{flags.get('host_env_cpu', platform.machine())}.om"))
            _check_writable(paths[-1], source)
        files.make_folder(stem.parent)
        progress.report("Saving")
        om.write(paths, [model.saved_form()], is_bundle=False)
    for name, counts in model.outline.fusion_summary.items():
        print(f"Fusion pass {escaped(name)}: {counts['matches']} matched, {counts['replacements']} replaced")
    if flags.get("display_model_info"):
        inspect.show(model)


def _to_json(flags: Flags, options: Options) -> None:
    source, target = _source(flags), _path(flags, "json")
    _check_writable(target, source)
    if source.suffix.lower() != ".om" and ("framework" in flags or choice.by_suffix(source)):
        graphs = [_adapted(flags, options)]
    else:
        graphs = om.File.at(source).outlines()
    described = [describe.to_json(graph) for graph in graphs]
    _write_json(target, described[0] | {"graph": [graph for member in described for graph in member["graph"]]})


def _precheck(flags: Flags, options: Options) -> None:
    source, report = _path(flags, "model"), _path({"check_report": _DEFAULT_REPORT, **flags}, "check_report")
    _checked(lambda: _adapted(flags, options), source, report)


def _show(flags: Flags, options: Options) -> None:
    for model in loading.models_in(om.File.at(_path(flags, "om"))):
        inspect.show(model)


MODES: Mapping[str, Callable[[Flags, Options], None]] = {"0": _convert, "1": _to_json, "3": _precheck, "6": _show}
