"""Loading `.om` files. The cached program runs as it is where it can, and otherwise the graph is compiled again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ge.device.runtime.executor import Launcher
from ge.device.runtime.program import Program
from ge.errors import ArgumentError, FormatError
from ge.frontends import choice
from ge.frontends.cases import Case, Cases
from ge.frontends.specializing import SpecializingModel
from ge.graph import Array, Graph
from ge.graph.constants import ALIGNMENT, aligned_empty
from ge.graph.dtypes import U8
from ge.model import om
from ge.model.files import PathLike
from ge.model.model import Model
from ge.options import Options
from ge.support import locks
from ge.support import log as logging


class _CopyingLauncher(Launcher):
    """Copies the inputs that the program writes over. A `ge.jit` caller donates them, but a file's user has not."""

    def run(self, inputs: Sequence[Any], outputs: list[Array] | None = None) -> list[Array]:
        donated = self.executable.program.overwritten
        return super().run([np.array(x, order="C") if k in donated else x for k, x in enumerate(inputs)], outputs)


def _compiler() -> Any:
    with locks.importing():
        from ge import compiler
    return compiler


def convert(graph: Graph, options: Options, sizes: Mapping[str, int]) -> Model:
    """`compiler.convert_imported`, for callers that seldom need it and so do not import the compiler."""
    return _compiler().convert_imported(graph, options, sizes)


class LoadedModel(Model):
    """Runs a file's program. Its graph is read only if something asks for it, such as a variant."""

    def __init__(self, stored: om.Stored, program: Program) -> None:
        self._stored, interface = stored, stored.interface()
        super().__init__(interface, program, stored.options, lambda g: _compiler().build(g, stored.options), interface)

    @functools.cached_property
    def outline(self) -> Graph:
        outline = self._stored.outline()
        outline.rebuild = self._stored.graph if outline.is_replayable else None
        return outline

    @functools.cached_property
    def graph(self) -> Graph:
        return self._stored.graph()

    def saved_form(self) -> om.Compiled:
        return om.Compiled(self.outline, self.program, self.options)

    def new_launcher(self, sizes: Mapping[str, int]) -> Launcher:
        return (_CopyingLauncher if self.program.overwritten else Launcher)(self.executable, sizes)


def _specializing(form: om.Specializing, name: str, loaders: Sequence[Callable[[], Model]]) -> Model:
    if form.onnx is None:
        raise FormatError(f"{name} is a note of the model cache, not a model", "Save one with Model.save.")
    cases = Cases(functools.partial(choice.ONNX.open, form.onnx, form.options), form.options, convert)
    model = cases.adopt(form._replace(onnx=None), Case())
    assert isinstance(model, SpecializingModel)
    for (values, sizes), loader in zip(form.cases, loaders, strict=True):
        model.keep(values, sizes, cases.adopt(loader(), Case(values, sizes)))
    return model


def _loaders(file: om.File, trust_code: bool | None) -> list[Callable[[], Model]]:
    """A function that makes each model. One that must compile does not hold the file's bytes while it does."""
    logging.configure()
    if trust_code not in (None, True, False):
        raise ArgumentError(f"trust_code is {trust_code!r}", "Pass True, False or None.")
    loaders: list[Callable[[], Model]] = [
        functools.partial(LoadedModel, stored, stored.program)
        if stored.program
        else functools.partial(_compiler().build, stored.graph(), stored.options)
        for stored in file.models(trust_code)
    ]
    return [functools.partial(_specializing, file.specializing, file.name, loaders)] if file.specializing else loaders


def models_in(file: om.File, trust_code: bool | None = None) -> list[Model]:
    """The models of a bundle, or the only one of any other file."""
    return [loader() for loader in _loaders(file, trust_code)]


def _only_loader(file: om.File, trust_code: bool | None) -> Callable[[], Model]:
    if file.is_bundle:
        raise FormatError(
            f"{file.name} is a bundle of models, not one model",
            "Load it with ge.load_bundle or acl.mdl.bundle_load_from_file.",
        )
    return _loaders(file, trust_code)[0]


def load(path: PathLike, trust_code: bool | None = None) -> Model:
    """The model in an `.om` file.

    Its machine code runs if you saved the file here, or with `trust_code=True` or GE_TRUST_CODE=1. Otherwise, and
    always with `trust_code=False`, its graph is compiled, and a custom kernel is refused.
    """
    return _only_loader(om.File.at(path), trust_code)()


def load_bytes(data: Any, trust_code: bool | None = True) -> Model:
    """As `load`, from a file's contents in any buffer. They are copied.

    The default is for pickles, which can run any code in any case. They name this function, which must stay here.
    """
    try:
        given = np.frombuffer(data, U8)
    except (TypeError, ValueError, BufferError):
        raise ArgumentError(f"a model cannot be read from a {type(data).__name__}", "Pass bytes.") from None
    contents = aligned_empty(given.shape, U8)
    contents[:] = given
    contents.flags.writeable = False
    return load_in_place(contents, trust_code)


def load_in_place(contents: Array, trust_code: bool | None = True) -> Model:
    """As `load_bytes`, from bytes that will never change. The weights stay where they are, if they are aligned."""
    if contents.flags.writeable or contents.ctypes.data % ALIGNMENT:
        return load_bytes(contents, trust_code)
    return _only_loader(om.File(contents, "the model in memory", None), trust_code)()


def load_bundle(path: PathLike, trust_code: bool | None = None) -> list[Model]:
    """The models in a file that `ge.offline_compile.bundle_save_model` wrote, in order."""
    file = om.File.at(path)
    if not file.is_bundle:
        raise FormatError(f"{file.name} is one model, not a bundle", "Load it with ge.load or acl.mdl.load_from_file.")
    return models_in(file, trust_code)


def query_size(path: PathLike) -> tuple[int, int]:
    """The `memory_sizes` of the model in a file."""
    return load(path).memory_sizes()
