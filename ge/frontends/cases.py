"""All the models that one source may be compiled into, as its runs ask for them."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from ge.errors import ShapeError
from ge.frontends.specializing import SpecializingModel, ValuesNeededError
from ge.graph import Array, Graph, TensorType
from ge.graph.names import escaped
from ge.graph.signature import bare_graph, bind_sizes, untied
from ge.model import om
from ge.model.model import Model, Shapes
from ge.options import Options
from ge.support import locks, progress

if TYPE_CHECKING:
    from ge.frontends.importing import BaseImporter

_SILENT_SECONDS = 1.0  # of a compilation, before a terminal shows its progress


@dataclass(frozen=True)
class Case:
    """What a compilation takes as known."""

    values: Mapping[str, Array] = field(default_factory=dict)  # of inputs
    sizes: Mapping[str, int] = field(default_factory=dict)
    is_untied: bool = False  # whether axes of one name may differ
    variant: int = 0  # from 1 up, its number among the variants for sizes that break a guard


class Cases:
    """`open_importer` is called once, when something first has to be compiled by `convert`."""

    threads = 0  # that its models run on, if not the process's own number

    def __init__(
        self,
        open_importer: Callable[[], BaseImporter],
        options: Options,
        convert: Callable[[Graph, Options, Mapping[str, int]], Model],
        may_untie: bool = True,
    ) -> None:
        self._open, self.options, self._convert = open_importer, options, convert
        self._may_untie = may_untie and options.gears is None
        self._lock = locks.new()

    def model(self) -> Model:
        """The model that `ge.compile` gives."""
        return self.adopt(self.make(Case(), {}), Case())

    def importer(self) -> BaseImporter:
        with self._lock:
            importer = self._open()
            self._open = lambda: importer  # which lets go of the bytes that it was read from
            return importer

    def make(self, case: Case, hints: Mapping[str, int]) -> Model | om.Specializing:
        """The model for `case` around the sizes `hints`, or else what more it needs to know."""
        importer = copy.copy(self.importer())
        importer.inputs = untied(importer.inputs) if case.is_untied else importer.inputs
        try:
            with progress.shown(sys.stderr, f"ge, {escaped(importer.name)}: ", _SILENT_SECONDS):
                graph = importer.graph(hints, values=case.values, sizes=case.sizes)
                model = self._convert(graph, self.options, hints)
        except ValuesNeededError as need:
            outputs = importer.declared_outputs()
            if outputs is None or replace(self.options, input_shape={}, out_nodes=()).changes_interface:
                raise
            interface = bare_graph(importer.name, importer.inputs)
            interface.metadata, interface.declared = importer.metadata, importer.declared
            return om.Specializing(interface, outputs, self.options, need.names, need.sizes, need.source)
        if case.variant and (failure := model.guard_failure(hints)):
            raise failure
        return model

    def adopt(self, made: Model | om.Specializing, case: Case) -> Model:
        """The model that `make` gave for `case`, able to reach those for other cases."""
        if isinstance(made, Model):
            made.executable.use_threads(self.threads)
            if made.program.stages[0].guards and self.imports_variants(made):
                made.import_variant = self._variants(case)
        else:
            made = SpecializingModel(made, partial(self._specialized, case), lambda: self.importer().serialized())
        inputs = {value.node.name: value.type for value in made.interface.inputs}
        if self._may_untie and not (case.values or case.sizes or case.variant) and untied(inputs) != inputs:
            made.import_untied = partial(_untied, untied(inputs), self._variants(Case(is_untied=True)))
        return made

    def imports_variants(self, model: Model) -> bool:
        """Whether the variants of `model` are made here, rather than by its graph."""
        return model.interface.rebuild is None

    def _specialized(self, case: Case, values: Mapping[str, Array], sizes: Mapping[str, int]) -> Model:
        case = Case(values, sizes, case.is_untied)
        return self.adopt(_complete(self.make(case, {})), case)

    def _variants(self, case: Case) -> Callable[[Mapping[str, int]], Model]:
        """A function that gives the first variant of `case` to serve some sizes."""
        known: list[Model] = []

        def serving(sizes: Mapping[str, int]) -> Model:
            with self._lock:
                for number in itertools.count():
                    if number == len(known):
                        made = self.make(variant := replace(case, variant=number + 1), sizes)
                        known.append(self.adopt(_complete(made) if case.values or case.sizes else made, variant))
                    if known[number].guard_failure(sizes) is None:
                        break
            return known[number]

        return serving


def _complete(made: Model | om.Specializing) -> Model:
    if isinstance(made, Model):
        return made
    raise ValuesNeededError(made.values, made.sizes, made.source)


def _untied(
    inputs: Mapping[str, TensorType], serving: Callable[[Mapping[str, int]], Model], shapes: Shapes
) -> Model | None:
    """None if the ops do not take these shapes either."""
    sizes = bind_sizes(list(inputs.items()), shapes)
    try:
        return serving(sizes)
    except ShapeError:
        return None
