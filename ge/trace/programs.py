"""From a finished recording to a graph, and to the Python function that serves calls with it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ge.device.abi import Opcode
from ge.device.runtime.donation import safe_to_donate
from ge.errors import FailedAssertionError, GEError
from ge.graph import DATA, Graph, Symbol, TensorType, Trait, Value, dims, dtypes
from ge.graph.constants import content_key
from ge.model.model import MAX_LAUNCHERS, Model, remember
from ge.ops.core import Tensor, guards
from ge.ops.core.custom import CustomOp
from ge.support import locks
from ge.trace import trees
from ge.trace.arguments import Parameters
from ge.trace.calls.isolation import require_unwritten
from ge.trace.outputs import keep_failures, own_tensor
from ge.trace.state.arrays import guard_memory
from ge.trace.state.exports import Exporter, Moment
from ge.trace.state.plan import Retrace
from ge.trace.state.recording import FROM_VALUES, OTHER_BRANCH, OUTCOMES, Change, Feed, Recording
from ge.trace.state.scalars import guard_range, is_number
from ge.trace.state.tape import Ref, Tape
from ge.trace.state.values import value_key

_NOTHING = np.empty((0, 0), bool)  # for an input that is only there to name a size


class RunFailed(Exception):
    """A run has raised its `__cause__` and changed nothing, but the function would have done more than raise that."""

    def __init__(self, is_staged: bool) -> None:
        self.is_staged = is_staged


@dataclass
class Traced:
    graph: Graph
    donated: dict[int, int | None]  # the inputs that a run may write over, and the output that each must become
    seen: Mapping[str, str]
    tape: Tape
    inputs: list[Ref]
    outputs: list[Ref]
    sizes: Mapping[str, Ref]
    epilogue: list[str]
    is_single_use: bool = False  # whether it suits only the values of the traced call
    does_more: bool = False  # whether it has effects or handlers, which an error in the run would skip
    outcomes: tuple[bool, ...] = ()  # of the tests that its graph repeats
    is_staged: bool = False  # whether it has staged branches or loops, and so relies on checks of its own
    structure: trees.Structure | None = None  # of a frozen graph's results

    @property
    def has_work(self) -> bool:
        can_fail = any(dims.depends_on_data(guard.margin) for guard in self.graph.guards)
        return bool(self.graph.outputs) or can_fail or any(node.type == "Assert" for node in self.graph.walk())

    def function(self, model: Model | None) -> Callable[..., Any]:
        """The function of the arguments and a journal that runs `model`, or gives MISS."""
        return self.tape.function(self.epilogue if model is None else self._statements(model))

    def _statements(self, model: Model) -> list[str]:
        def name(x: Any) -> str:
            return self.tape.constant(x).name

        arrays = f"({_listed(self.inputs)})"
        if self.structure is not None:  # options have changed the model's inputs or outputs, which it checks itself
            nest = list if model.options.out_nodes else self.structure.unflatten
            return [f"return {name(nest)}({name(model.run)}({arrays}))"]
        launchers, lines = _Launchers(model, list(self.sizes)), []
        if self.sizes:
            lines = [f"run = {name(launchers)}[{_listed(self.sizes.values())}]", "if run is None: return MISS"]
        run = f"[{_listed(self.outputs)}] = {'run' if self.sizes else name(launchers[()])}({arrays})"
        if self.outcomes:
            lines.append(f"if journal and {name(_is_ruled_out)}(journal, {name(self.outcomes)}): return MISS")
        at_risk = [ref.name for ref in self._at_risk(model)]
        lines += [*(f"old_{x} = {x}.copy()" for x in at_risk), "try:", f" {run}", "except BaseException as error:"]
        lines += [f" {x}[...] = old_{x}" for x in at_risk]
        if self.outcomes:
            lines.append(f" if {name(_went_otherwise)}(journal, {name(self.outcomes)}, error): return MISS")
        if self.does_more and None not in self.donated.values():
            lines.append(f" if {name(_is_for_values)}(error): raise {name(RunFailed)}({self.is_staged}) from error")
        return [*lines, " raise", *self.epilogue]

    def _at_risk(self, model: Model) -> list[Ref]:
        """The arrays that a run which fails could leave half updated."""
        program = model.program
        updated = [position for position in program.overwritten if self.donated[position] is not None]
        if not updated or not any(
            task.fault or task.opcode in (Opcode.HOST, Opcode.READ_SIZE) for task in program.tasks
        ):
            return []
        safe = safe_to_donate(program)
        return [self.inputs[position] for position in updated if position not in safe]


def _is_for_values(error: BaseException) -> bool:
    return isinstance(error, GEError) or vars(error).pop(FROM_VALUES, False)


def _went_otherwise(journal: dict[Any, Any], outcomes: tuple[bool, ...], error: BaseException) -> bool:
    """Whether a run has stopped at a test with another outcome than was traced. If so, note what it has found."""
    if not isinstance(error, FailedAssertionError) or not error.cause.startswith(OTHER_BRANCH):
        return False
    number = int(error.cause.removeprefix(OTHER_BRANCH))
    journal[OUTCOMES] = (*outcomes[:number], not outcomes[number])
    return True


def _is_ruled_out(journal: dict[Any, Any], outcomes: tuple[bool, ...]) -> bool:
    return any(map(operator.ne, journal.get(OUTCOMES, ()), outcomes))


def _listed(refs: Any) -> str:
    return "".join(f"{ref.name}, " for ref in refs)


class _Launchers(dict[tuple[int, ...], Any]):
    """For the values of the symbolic sizes, what runs the model; None if they break one of its guards."""

    def __init__(self, model: Model, names: list[str]) -> None:
        self._model, self._names, self._lock = model, names, locks.new()

    def __missing__(self, values: tuple[int, ...]) -> Any:
        sizes = dict(zip(self._names, values, strict=True))
        run = None if self._model.guard_failure(sizes) else self._model.new_launcher(sizes).run
        with self._lock:
            remember(self, values, run, MAX_LAUNCHERS)
        return run


def finish(recording: Recording, parameters: Parameters, result: Any, error: BaseException | None = None) -> Traced:
    """End the trace of a call that returned `result`, or that raised `error`."""
    changes = recording.changes()
    if recording.plan.is_frozen:
        for change in changes:
            recording.require_effects(f"writes to {change.path}", change.source)
        return _finish_frozen(recording, parameters, result)
    if error is None:
        _note_evolving(recording, changes)
    for name, objects in recording.passed:
        require_unwritten(recording, name, objects)
    tape = recording.tape
    has_updates = any(item.is_updated for item in recording.arrays)
    is_staged = recording.stager.has_staged
    does_more = is_staged or bool(
        changes or has_updates or recording.has_handlers or recording.effects or recording.passed
    )
    export = Exporter(recording, Moment.END, [result, *(change.values for change in changes)])
    returned = export(result)
    export.repair(error)
    for change in changes:
        tape.after(change.template, change.target, *map(export, change.values))
    for host_call in recording.host_calls:
        tape.after("{}()", host_call.unbind)
    tape.after("return {}" if error is None else "raise {}", returned if error is None else error)
    epilogue, homes = tape.take_epilogue(), {}
    for item in recording.arrays:
        if item.is_updated:
            homes[item.initial] = len(recording.outputs)
            tape.after("if {1} is not {0}: {0}[...] = {1}", item.ref, recording.output(item.tensor.value))
    outputs = [value for value, _ in recording.outputs]
    keep_failures(outputs)
    if not outputs:  # there may be no model to check them
        recording.guard_sizes()
    inputs = _used_inputs(recording, [*outputs, *homes])  # an array that is only written receives its result
    guard_memory(recording, set(inputs), escaped := export.escaped())
    strided = {item.initial for item in recording.arrays if not item.given.value.flags.forc}
    donated: dict[int, int | None] = {}
    for position, value in enumerate(inputs):
        feed = recording.feeds[value]
        guard_range(recording, feed.ref)
        is_spare = feed.is_data and value not in strided  # a span has more than the argument's own elements
        if value in homes:
            donated[position] = homes[value]
        elif is_spare and parameters.is_donated(feed.ref.path) and value not in escaped and not recording.outcomes:
            donated[position] = None
    graph = replace(recording.finish(parameters.function_name, outputs), is_replayable=False)
    refs = [recording.feeds[value].ref for value in inputs]
    sizes = {name: symbol.ref for name, symbol in recording.symbols.items()}
    statements = [*tape.take_epilogue(), *epilogue]
    return Traced(
        graph,
        donated,
        recording.seen,
        tape,
        refs,
        [ref for _, ref in recording.outputs],
        sizes,
        statements,
        error is not None or recording.plan.is_eager,
        does_more and not recording.plan.is_eager,
        tuple(recording.outcomes),
        is_staged,
    )


def _used_inputs(recording: Recording, outputs: Sequence[Value]) -> list[Value]:
    """Drop the inputs that nothing reads, and add one for each symbolic size that no other has."""
    used = {value for node in recording.nodes for value in node.inputs}.union(outputs)
    named = {size for value in recording.inputs if value in used for size in value.type.shape}
    for name in recording.symbols:
        if Symbol(name) not in named:
            feed = Feed(recording.tape.constant(_NOTHING), frozenset())
            used.add(recording.feed(TensorType(dtypes.BOOL, (Symbol(name), 0)), feed, name))
    recording.inputs = [value for value in recording.inputs if value in used]
    recording.nodes = [node for node in recording.nodes if node.op is not DATA or node.outputs[0] in used]
    for index, value in enumerate(recording.inputs):
        value.node.attrs = {"index": index}
    return recording.inputs


def _finish_frozen(recording: Recording, parameters: Parameters, result: Any) -> Traced:
    """A graph whose inputs are all the arrays and numbers of the arguments, and whose outputs are the result's."""
    name, tape = parameters.function_name, recording.tape
    leaves, structure = trees.flatten(result)
    outputs = [own_tensor(leaf, f"the result of {name}").value_in(recording) for leaf in leaves]
    keep_failures(outputs)
    if recording.symbols or parameters.is_always_frozen:  # otherwise the prologue is never run
        recording.guard_frozen_arrays()
    names = [n if n[:1].isalpha() else f"output_{n or 0}" for n in trees.leaf_names(structure)]
    graph = replace(recording.finish(name, outputs, names), is_replayable=False)
    refs = [recording.feeds[value].ref for value in graph.inputs]
    donated = dict.fromkeys(position for position, ref in enumerate(refs) if parameters.is_donated(ref.path))
    return Traced(graph, donated, recording.seen, tape, refs, [], {}, [], structure=structure)


def _note_evolving(recording: Recording, changes: Sequence[Change]) -> None:
    """Trace again if the function itself changes a number or a size that was taken as fixed, as a counter is."""
    keys = {
        key for change in changes if change.values for key in _differences(change.path, change.old, change.values[-1])
    }
    keys |= {f"len({change.path})" for change in changes if ".extend(" in change.template}
    history = recording.plan.history
    fresh = keys - history.evolving
    history.evolving |= keys
    if any(not recording.plan.pins(key) for key in fresh & recording.fixed):
        raise Retrace


def _differences(path: str, old: Any, new: Any) -> Iterator[Hashable]:
    """The keys of the numbers and sizes within the real value `old` that differ in `new`, which replaces it."""
    if is_number(old):
        if not is_number(new) or value_key(old) != value_key(new):
            yield path
    elif isinstance(old, np.ndarray) and isinstance(new, Tensor | np.ndarray) and old.ndim == new.ndim:
        sizes = map(guards.hint, new.dims) if isinstance(new, Tensor) else new.shape
        yield from ((path, axis) for axis, size in enumerate(sizes) if size != old.shape[axis])
    elif type(old) in (list, tuple) and type(new) in (list, tuple):
        for position, pair in enumerate(zip(old, new, strict=False)):
            yield from _differences(f"{path}.{position}", *pair)
    elif type(old) is dict and type(new) is dict:
        for key in old.keys() & new.keys():
            yield from _differences(f"{path}.{key}", old[key], new[key])


def fingerprint(graph: Graph) -> Hashable:
    """A key that is equal for graphs that compile alike. It holds only while `graph` is alive."""
    numbers = {value: number for number, value in enumerate(value for node in graph.nodes for value in node.outputs)}

    def key(x: Any) -> Hashable:
        if isinstance(x, Value):
            return numbers[x]
        if isinstance(x, tuple | list):
            return tuple(map(key, x))
        if isinstance(x, np.ndarray):
            return content_key(x)
        return fingerprint(x) if isinstance(x, Graph) else value_key(x) if isinstance(x, Hashable) else id(x)

    def node_key(node: Any) -> Hashable:
        types = tuple(value.type for value in node.outputs)
        op = object() if isinstance(node.op, CustomOp) else node.op  # its body may do something else next time
        source = None if node.has(Trait.SOURCE) else node.source  # an input's is the caller's line
        return op, node.name, source, key(node.operands), key(list(node.attrs.items())), types

    return tuple(map(node_key, graph.nodes)), key(graph.outputs), tuple(guard.margin for guard in graph.guards)
