"""Models whose shapes depend on the values of small inputs, and so are compiled once for each set of those."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ge.errors import Source, TraceError, UnsupportedError
from ge.graph import Array, TensorType
from ge.graph.signature import TensorSpec
from ge.model.inputs import Inputs, input_arrays
from ge.model.model import InputShape, Model, remember
from ge.ops.core import Mode, Scope
from ge.support import locks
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


class SpecializingModel(Model):
    """A model that compiles when it is run, once for each set of values of the inputs that `specialized_on` names.

    `specialized_sizes` names the symbolic sizes that it treats likewise. Both may grow as runs reach further, and
    `need` says what first required them. It has no program or options: `variant_for` gives a model that has.
    """

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, TensorType],
        outputs: Sequence[TensorSpec],
        need: ValuesNeededError,
        compile_for: Callable[[Mapping[str, Array], Mapping[str, int]], Model],
    ) -> None:
        self.inputs = [TensorSpec.of(*item) for item in inputs.items()]
        self.outputs = list(outputs)
        self.specialized_on, self.specialized_sizes = need.names, need.sizes
        scope = Scope(Mode.RECORD)
        for item in inputs.items():
            scope.add_input(*item)
        self.outline = scope.finish(name, [])  # only its inputs are known yet
        self._types, self.need, self._compile_for = inputs, need, compile_for
        self.specializations: dict[Any, Model] = {}
        self._latest: Model | None = None
        self._lock = locks.new()
        log.info("%s compiles when it runs, since %s", name, need.cause)

    def run(self, inputs: Inputs = ()) -> list[Array]:
        return self._specialized(inputs).run(inputs)

    def variant_for(self, inputs: Inputs) -> Model:
        return self._specialized(inputs).variant_for(inputs)

    def _specialized(self, inputs: Inputs) -> Model:
        """The ordinary model that serves `inputs`. It ignores the contents of the inputs in `specialized_on`."""
        arrays = dict(zip(self._types, input_arrays(self.outline, inputs), strict=True))
        bound = self.sizes_of([array.shape for array in arrays.values()])
        with self._lock:
            while True:
                values = {name: arrays[name].copy() for name in self.specialized_on}
                sizes = {name: bound[name] for name in self.specialized_sizes}
                key = (*((name, array.tobytes()) for name, array in values.items()), *sizes.items())
                try:
                    self._latest = self.specializations.get(key) or self._compile(values, sizes)
                except ValuesNeededError as need:
                    if set(need.names) <= values.keys() and set(need.sizes) <= sizes.keys():
                        raise
                    self.specialized_on = tuple(name for name in arrays if name in values or name in need.names)
                    self.specialized_sizes = tuple(sorted({*sizes, *need.sizes}))
                else:
                    remember(self.specializations, key, self._latest, MAX_VARIANTS)
                    return self._latest

    def _compile(self, values: Mapping[str, Array], sizes: Mapping[str, int]) -> Model:
        settings = {**{name: array.tolist() for name, array in values.items()}, **sizes}
        log.info("specialising %s on %s", self.outline.name, settings)
        return self._compile_for(values, sizes)

    def report(self, input_shape: InputShape = None) -> dict[str, Any]:
        """The report of the variant that was used last."""
        if self._latest is None:
            raise UnsupportedError(f"there is no report before the first run, since {self.need.cause}", "Run it first.")
        return self._latest.report(input_shape)

    def saved_form(self) -> NoReturn:
        raise UnsupportedError(f"it cannot be saved, since {self.need.cause}", self.need.remedy, self.need.source)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {tensor_type}" for name, tensor_type in self._types.items())
        needs = ", ".join([*self.specialized_on, *self.specialized_sizes])
        return f"<ge.Model {self.outline.name}({inputs}), compiled for each value of {needs}>"
