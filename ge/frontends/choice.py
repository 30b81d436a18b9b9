"""Which frontend reads a model. None of them is imported until it is needed."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ge.errors import ArgumentError, GEError
from ge.frontends import formats
from ge.options import Options, flags
from ge.support import locks

if TYPE_CHECKING:
    from ge.frontends.importing import BaseImporter


class Frontend(NamedTuple):
    package: str  # in ge.frontends. It has `Importer(source, options)`.
    classes: tuple[str, ...]  # of the models that it takes from memory
    suffixes: tuple[str, ...] = ()
    format: formats.Format | None = None
    framework: str | None = None  # its number in atc
    input_format: str | None = None  # its default, if that is not ge's
    input_suffix: str = ""  # what users may add to the name of an input

    def options(self, given: Mapping[str, Any]) -> Options:
        is_set = any(name.replace("-", "_") == "input_format" and not flags.is_unset(x) for name, x in given.items())
        options = Options.parse(given if is_set else {**given, "input_format": self.input_format})
        suffix = self.input_suffix
        return options.with_input_names(lambda name: name.removesuffix(suffix)) if suffix else options

    def open(self, source: Any, options: Options) -> BaseImporter:
        with locks.importing():
            package = importlib.import_module(f"ge.frontends.{self.package}")
        return package.Importer(source, options)


ONNX = Frontend("onnx", ("onnx.ModelProto",), (".onnx",), formats.ONNX, "5")  # also for a file that nothing speaks for
FRONTENDS = (
    ONNX,
    Frontend(
        "tensorflow",
        ("tensorflow.types.experimental.Callable", "tensorflow.compat.v1.GraphDef", "keras.Model", "tf_keras.Model"),
        (".pb", ".pbtxt"),
        formats.GRAPH_DEF,
        "3",
        input_format="NHWC",
        input_suffix=":0",
    ),
    Frontend("torch", ("torch.export.ExportedProgram", "torch.nn.Module")),
)


def _is_instance(source: object, path: str) -> bool:
    package, *names = path.split(".")
    found: Any = sys.modules.get(package)  # whoever has such a model has imported it
    for name in names:
        found = getattr(found, name, None)
    return isinstance(found, type) and isinstance(source, found)


def by_suffix(path: str | os.PathLike[str]) -> Frontend | None:
    return next((frontend for frontend in FRONTENDS if Path(path).suffix.lower() in frontend.suffixes), None)


def _by_contents(path: Path) -> Frontend:
    with suppress(GEError):  # which the importer will meet again, and report
        kind = formats.identify(formats.read(path, head_only=True))
        return next((frontend for frontend in FRONTENDS if kind and frontend.format is kind), ONNX)
    return ONNX


def frontend_for(source: object, framework: Any = None, caller: str = "ge.compile") -> Frontend:
    """The frontend for a model. A file goes by `framework`, or else by its suffix, or else by its first bytes."""
    if isinstance(source, str | os.PathLike):
        if flags.is_unset(framework):
            return by_suffix(source) or _by_contents(Path(source))
        number = flags.FLAGS["framework"].parse(framework)
        return next(frontend for frontend in FRONTENDS if frontend.framework == number)
    if isinstance(source, formats.Buffer):
        if formats.identify(bytes(source[: formats.HEAD_BYTES])) is formats.GRAPH_DEF:
            raise ArgumentError(f"{caller} takes the bytes only of an ONNX model", "Pass the GraphDef or its path.")
        return ONNX
    for frontend in FRONTENDS:
        if any(_is_instance(source, path) for path in frontend.classes):
            return frontend
    raise ArgumentError(
        f"{caller} takes a ge.Graph, a path or a model of a framework that ge imports, not a {type(source).__name__}",
        "Build a graph with GraphBuilder, or use ge.jit(function).compile(*arguments).",
    )


def open_model(source: object, given: Mapping[str, Any], caller: str) -> tuple[BaseImporter, Options]:
    frontend = frontend_for(source, given.get("framework"), caller)
    options = frontend.options(given)
    return frontend.open(source, options), options
