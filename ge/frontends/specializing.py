"""Models whose shapes depend on the values of small inputs, and so are compiled once for each set of those."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ge.errors import Source, TraceError, UnsupportedError
from ge.graph import Array
from ge.graph.signature import SharedSizeError
from ge.model import om
from ge.model.inputs import Inputs, input_arrays
from ge.model.model import InputShape, Model, remember
from ge.model.serialized import Serialized
from ge.support.log import log

MAX_VARIANTS = 64


class ValuesNeededError(TraceError):
    """A graph that can be built only once the contents of the inputs `names`, and the symbolic `sizes`, are known."""

    def __init__(self, names: Sequence[str], sizes: Sequence[str], source: Source | None) -> None:
        needs = [*(f"the value of input {name}" for name in names), *(f"the size {size}" for size in sizes)]
        remedies = ["make such an input a constant of the model"] if names else []
        if sizes:
            remedies.append("give input_shape")
        super().__init__(
            f"the model's structure depends on {' and '.join(needs)}",
            f"For a single compilation, {' and '.join(remedies)}.",
            source,
        )
        self.names, self.sizes = tuple(names), tuple(sizes)


class _Specialization(NamedTuple):
    values: Mapping[str, Array]
    sizes: Mapping[str, int]
    model: Model


def _key(values: Mapping[str, Array], sizes: Mapping[str, int]) -> Hashable:
    return *((name, array.tobytes()) for name, array in values.items()), *sizes.items()


class SpecializingModel(Model):
    """A model that compiles when it is run, once for each set of values of the inputs that `specialized_on` names.

    `specialized_sizes` names the symbolic sizes that it treats likewise. Both may grow as runs reach further, and
    `need` says what first required them. It has no program: `variant_for` gives a model that has.
    """

    def __init__(
        self,
        form: om.Specializing,
        compile_for: Callable[[Mapping[str, Array], Mapping[str, int]], Model],
        serialize: Callable[[], Serialized],
    ) -> None:
        self._describe(form.interface, form.options)
        self.outputs = list(form.outputs)
        self.specialized_on, self.specialized_sizes = form.values, form.sizes
        self.need = ValuesNeededError(form.values, form.sizes, form.source)
        self._form, self._compile_for, self._serialize = form, compile_for, serialize
        self.specializations: dict[Hashable, _Specialization] = {}
        self._latest: Model | None = None
        log.info("%s compiles when it runs, since %s", form.interface.name, self.need.cause)

    def _refuse(self) -> NoReturn:
        cause = f"{self.interface.name} has no single graph or program, since {self.need.cause}"
        raise UnsupportedError(cause, self.need.remedy, self.need.source)

    graph = outline = program = executable = property(_refuse)

    def run_graph(self, inputs: Inputs) -> list[Array]:
        return self._specialized(inputs).run_graph(inputs)

    def variant_for(self, inputs: Inputs) -> Model:
        return self._specialized(inputs).variant_for(inputs)

    def guard_failure(self, sizes: Mapping[str, int]) -> None:
        """Each specialisation sees to its own guards."""

    def keep(self, values: Mapping[str, Array], sizes: Mapping[str, int], model: Model) -> None:
        remember(self.specializations, _key(values, sizes), _Specialization(values, sizes, model), MAX_VARIANTS)

    def _specialized(self, inputs: Inputs) -> Model:
        """The model that serves `inputs`. It ignores the contents of the inputs in `specialized_on`."""
        given = input_arrays(self.interface, inputs)
        try:
            bound = self.sizes_of([array.shape for array in given])
        except SharedSizeError as error:
            return self._untied(given, error)
        arrays = {spec.name: array for spec, array in zip(self.inputs, given, strict=True)}
        with self._lock:
            while True:
                values = {name: arrays[name].copy() for name in self.specialized_on}
                sizes = {name: bound[name] for name in self.specialized_sizes}
                if known := self.specializations.get(_key(values, sizes)):
                    self._latest = known.model
                    return known.model
                try:
                    self.keep(values, sizes, self._compile(values, sizes))
                except ValuesNeededError as need:
                    if set(need.names) <= values.keys() and set(need.sizes) <= sizes.keys():
                        raise
                    self.specialized_on = tuple(name for name in arrays if name in values or name in need.names)
                    self.specialized_sizes = tuple(sorted({*sizes, *need.sizes}))

    def _compile(self, values: Mapping[str, Array], sizes: Mapping[str, int]) -> Model:
        settings = {**{name: array.tolist() for name, array in values.items()}, **sizes}
        log.info("specialising %s on %s", self.interface.name, settings)
        return self._compile_for(values, sizes)

    def report(self, input_shape: InputShape = None) -> dict[str, Any]:
        """The report of the variant that was used last."""
        if self._latest is None:
            raise UnsupportedError(f"there is no report before the first run, since {self.need.cause}", "Run it first.")
        return self._latest.report(input_shape)

    def saved_form(self) -> om.Specializing:
        with self._lock:
            kept, values, sizes = list(self.specializations.values()), self.specialized_on, self.specialized_sizes
        cases, models = [(item.values, item.sizes) for item in kept], [item.model.saved_form() for item in kept]
        return self._form._replace(values=values, sizes=sizes, onnx=self._serialize(), cases=cases, models=models)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.node.name}: {value.type}" for value in self.interface.inputs)
        needs = ", ".join([*self.specialized_on, *self.specialized_sizes])
        return f"<ge.Model {self.interface.name}({inputs}), compiled for each value of {needs}>"
