"""The files that DUMP_GE_GRAPH asks for: the graph at each stage of a compilation, and the kernels that it ends as."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ge.device.runtime.program import Program
from ge.errors import ModelFileError
from ge.graph import Graph
from ge.graph.names import listed
from ge.model.files import write_atomically
from ge.support import locks

# The values of DUMP_GRAPH_LEVEL. A stage has one too, and is dumped at that level and below. Build always is.
EVERY_STAGE, MAIN_STAGES = 1, 2

_lock = locks.new()
_graph_numbers, _file_numbers = itertools.count(), itertools.count()


class Stage(NamedTuple):
    """A place in the pipeline at which the graph is dumped. `name` goes into the files' names."""

    name: str
    level: int = MAIN_STAGES


def _take(numbers: Iterator[int]) -> int:
    with _lock:
        return next(numbers)


def _setting(variable: str, default: int) -> int:
    given = os.environ.get(variable, "").strip()
    if given in ("1", "2", "3"):
        return int(given)
    if given not in ("", "0"):
        warnings.warn(f"{variable}={given!r} is ignored: it must be 1, 2 or 3", stacklevel=2)
    return default


class Dumps:
    """The dumps of one compilation, under the variables as they are when it begins."""

    def __init__(self) -> None:
        self._kernels: dict[str, str] = {}
        self._detail = _setting("DUMP_GE_GRAPH", 0)
        if self._detail:
            self._level = _setting("DUMP_GRAPH_LEVEL", MAIN_STAGES)
            self._folder = Path(os.path.expanduser(os.environ.get("DUMP_GRAPH_PATH", "").strip()))
            self._graph_number = _take(_graph_numbers)

    def stage(self, stage: Stage, graph: Graph) -> None:
        if self._detail and self._level <= stage.level:
            self._save_graph(stage.name, graph)

    def note_kernel(self, name: str, loop_ir: str) -> None:
        """Keep a kernel's text for `finish`, whether it was compiled or came from the cache."""
        self._kernels[name] = loop_ir

    def finish(self, graph: Graph, program: Program) -> None:
        """The `Build` stage: the graph that the model keeps, and the kernels that were noted."""
        if self._detail:
            stem = self._save_graph("Build", graph)
            if self._kernels:  # an estimate has none
                self._save(f"ge_kernels_{stem}.txt", _kernel_listing(program, self._kernels))

    def _save_graph(self, stage: str, graph: Graph) -> str:
        from ge.compiler import onnx_text  # it imports onnx

        with self._writing():
            stem = self._claim(stage)
        try:
            self._save(f"ge_proto_{stem}.txt", [f"{graph}\n"])
        except BaseException:
            (self._folder / f"ge_proto_{stem}.txt").unlink(missing_ok=True)
            raise
        self._save(f"ge_onnx_{stem}.pbtxt", onnx_text.pieces(graph, onnx_text.Detail(self._detail)))
        return stem

    def _claim(self, stage: str) -> str:
        """Reserve a stem for a stage's file names, which no other process has used in the folder."""
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            stem = f"{_take(_file_numbers):05}_graph_{self._graph_number}_{stage}"
            with suppress(FileExistsError):
                (self._folder / f"ge_proto_{stem}.txt").touch(exist_ok=False)
                return stem

    def _save(self, name: str, pieces: Iterable[str]) -> None:
        with self._writing():
            write_atomically(self._folder / name, (piece.encode(errors="backslashreplace") for piece in pieces))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        remedy = "Set DUMP_GRAPH_PATH to a folder that can be written, or unset DUMP_GE_GRAPH."
        try:
            yield
        except ModelFileError as error:
            raise ModelFileError(error.cause, remedy) from None
        except OSError as error:
            reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise ModelFileError(f"cannot write graph dumps to {self._folder}: {reason}", remedy) from None


def _kernel_listing(program: Program, kernels: Mapping[str, str]) -> Iterator[str]:
    callers: dict[str, list[str]] = {name: [] for name in kernels}
    for number, task in enumerate(program.tasks):
        if task.kernel in callers:
            callers[task.kernel].append(f"  task {number} ({task.unit}): {listed(task.ops)}\n")
    for name, loop_ir in kernels.items():
        yield f"kernel {name}\n{''.join(callers[name])}{loop_ir}\n\n"
