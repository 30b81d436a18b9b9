"""Sessions: graphs that are run by number, and the variables that they keep between runs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ge import compiler
from ge.device.runtime.donation import safe_to_donate
from ge.device.runtime.executor import Launcher
from ge.errors import ArgumentError, SessionError, ShapeError
from ge.graph import Array, Graph
from ge.model.inputs import Inputs, as_input, input_arrays
from ge.model.model import Model
from ge.options import Options
from ge.options.names import by_flag_name
from ge.passes.interface import state
from ge.support import locks

# A smaller variable gets a new array at each run, which costs less than shielding a run from signals.
IN_PLACE_BYTES = 1 << 20


@dataclass(eq=False)
class _Entry:
    """A graph of a session. Its model takes its variables last, and returns those that it assigns to last."""

    model: Model
    variables: dict[Hashable, state.Variable] = field(default_factory=dict)  # by name, if they have one
    assigned: Sequence[Hashable] = ()
    in_place: dict[object, frozenset[int]] = field(default_factory=dict)  # `safe_to_donate`, by executable

    def __post_init__(self) -> None:
        if self.variables:
            outline = self.model.outline
            self.visible = replace(outline, inputs=outline.inputs[: -len(self.variables)])


class Session:
    """Runs graphs, and keeps the values of their variables from one run to the next and from one graph to another.

        with ge.Session() as session:
            session.add_graph(0, graph)
            outputs = session.run_graph(0, [x])

    `options` are those of `ge.compile`, for every graph. Any number of threads may use a session.
    """

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = by_flag_name(options)
        self._options.pop("graph_run_mode", None)  # GE's choice of training or inference, which run alike here
        Options.parse(self._options)
        self._entries: dict[int, _Entry] = {}
        self._values: dict[Hashable, Array] = {}
        self._is_closed = False
        self._lock = locks.new()  # held to change any of those, and throughout a run that has variables

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free every graph and variable. Closing again does nothing."""
        with self._lock:
            self._is_closed = True
            self._entries, self._values = {}, {}

    def add_graph(self, graph_id: int, graph: Any, options: Mapping[str, Any] | None = None) -> None:
        """Compile a graph, or anything else that `ge.compile` takes. `options` override the session's."""
        self._check_free(graph_id)
        given = self._options | by_flag_name(options)
        if isinstance(graph, Graph):
            entry = _compile(graph, Options.parse(given))
        else:
            entry = _Entry(compiler.compile(graph, **given))
        with self._lock:
            self._check_free(graph_id)
            for key, variable in entry.variables.items():
                if key in self._values:
                    variable._replace(initial=self._values[key]).check_same_type(variable)
            self._values = {key: variable.initial for key, variable in entry.variables.items()} | self._values
            self._entries[int(graph_id)] = entry

    def remove_graph(self, graph_id: int) -> None:
        """Free a graph and its id. Its variables stay in the session if they have names."""
        with self._lock:
            entry = self._entry(graph_id)
            del self._entries[graph_id]
            for key, variable in entry.variables.items():
                if not variable.name:
                    del self._values[key]

    def run_graph(self, graph_id: int, inputs: Inputs = ()) -> list[Array]:
        """The outputs, in order, for inputs given by name or in order. A run makes all its assignments, or none."""
        entry = self._entry(graph_id)
        if not entry.variables:
            return entry.model.run(inputs)
        arrays = input_arrays(entry.visible, inputs)
        shapes = (*(array.shape for array in arrays), *(v.initial.shape for v in entry.variables.values()))
        launcher = entry.model.launcher_for(shapes)
        if (in_place := entry.in_place.get(launcher.executable)) is None:
            in_place = entry.in_place[launcher.executable] = safe_to_donate(launcher.executable.program)
        with locks.uninterrupted() if in_place else nullcontext():
            return self._run_and_commit(graph_id, entry, launcher, arrays, in_place)

    def _run_and_commit(
        self, graph_id: int, entry: _Entry, launcher: Launcher, inputs: list[Array], in_place: frozenset[int]
    ) -> list[Array]:
        with self._lock, locks.delaying_fork() if in_place else nullcontext():
            if self._entry(graph_id) is not entry:
                raise SessionError(f"graph {graph_id} was removed while it waited to run", "Run it again.")
            arrays = [*inputs, *(self._values[key] for key in entry.variables)]
            for position in set(launcher.executable.program.overwritten) - in_place:
                arrays[position] = arrays[position].copy()
            outputs = launcher.run(arrays)
            count = len(outputs) - len(entry.assigned)
            self._values.update(zip(entry.assigned, outputs[count:], strict=True))  # no signal can split one call
        return outputs[:count]

    def get_variable(self, name: str) -> Array:
        """A copy of what the variable holds now."""
        with self._lock:
            return self._value(name).copy()

    def set_variable(self, name: str, value: Any) -> None:
        """Give a variable a copy of `value`, which has its dtype and shape."""
        with self._lock:
            old = self._value(name)
            declared = state.Variable(name, old, None).type
            new = as_input(value, f"the variable {name}", declared)
            if new.shape != old.shape:
                cause = f"the variable {name} is {declared}, but the value has shape {list(new.shape)}"
                raise ShapeError(cause, "Reshape it.")
            self._values[name] = np.array(new, order="C")

    def _value(self, name: str) -> Array:
        self._check_open()
        if not isinstance(name, str) or name not in self._values:
            names = ", ".join(key for key in self._values if isinstance(key, str))
            remedy = f"Its variables are {names}." if names else "Add a graph that declares it."
            raise SessionError(f"the session has no variable {name!r}", remedy)
        return self._values[name]

    def _check_open(self) -> None:
        if self._is_closed:
            raise SessionError("the session is closed", "Use it within its `with` block, or make a new one.")

    def _check_id(self, graph_id: Any) -> None:
        self._check_open()
        if not isinstance(graph_id, int | np.integer) or isinstance(graph_id, bool) or graph_id < 0:
            raise ArgumentError(f"a graph's id cannot be {graph_id!r:.80}", "Use an integer, from 0.")

    def _check_free(self, graph_id: int) -> None:
        self._check_id(graph_id)
        if graph_id in self._entries:
            raise SessionError(f"the session already has a graph {graph_id}", "Remove it first, or use another id.")

    def _entry(self, graph_id: int) -> _Entry:
        self._check_id(graph_id)
        if (entry := self._entries.get(graph_id)) is None:
            ids = ", ".join(map(str, sorted(self._entries)))
            remedy = f"Its graphs are {ids}." if ids else "Call add_graph first."
            raise SessionError(f"the session has no graph {graph_id}", remedy)
        return entry

    def __repr__(self) -> str:
        return "<ge.Session, closed>" if self._is_closed else f"<ge.Session of the graphs {sorted(self._entries)}>"


def _compile(graph: Graph, options: Options) -> _Entry:
    pure, variables, assigned = state.functionalize(graph)
    # The options that choose outputs or their dtypes speak only of the user's own.
    updates = dict(zip(pure.output_names[len(graph.outputs) :], assigned, strict=True))
    if options.out_nodes:
        options = replace(options, out_nodes=(*options.out_nodes, *updates))
    if options.output_type:
        kept = {name: variables[number].type.dtype for name, number in updates.items()}
        options = replace(options, output_type={**options.output_type, **kept})
    donated = [len(graph.inputs) + n for n in assigned if variables[n].initial.nbytes >= IN_PLACE_BYTES]
    model = compiler.convert(pure, options, donated, as_given=graph)
    keys: list[Hashable] = [variable.name or object() for variable in variables]
    return _Entry(model, dict(zip(keys, variables, strict=True)), [keys[number] for number in assigned])
