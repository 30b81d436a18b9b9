"""One trace of one call: its graph, its tape, and the stand-ins that the user's code is given."""

from __future__ import annotations

import enum
import functools
import reprlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple, cast

import numpy as np

from ge.errors import GEError, Source, TraceError, user_source
from ge.graph import DATA, Array, Dim, Operator, Symbol, TensorType, Value, dims, dtypes
from ge.graph.ir import Attrs, Operands
from ge.ops.core import Mode, Scope, Tensor, current
from ge.ops.core.scope import Results
from ge.ops.flow.assertions import Assert
from ge.ops.flow.python_call import _PythonCall
from ge.ops.library.basics import reshaped
from ge.ops.library.promotion import as_array, convert
from ge.trace.source.rewriter import catches
from ge.trace.state import rehearsal
from ge.trace.state.plan import Plan
from ge.trace.state.tape import Ref, Tape
from ge.trace.state.values import guard_value, is_constant

MAX_TESTS = 64  # in one call, of values that the graph computes
OTHER_BRANCH = "other branch "  # and the test's number: the message of a run that does not go the traced way
OUTCOMES = ("outcomes",)  # the journal's key for the outcomes that runs have found
RAISES = "the function raises "  # and the error: the message of a run that comes to a `raise` in a staged branch
FROM_VALUES = "_from_values"  # marks a host task's own error, which the traced function may have meant to catch
OUT_OF_ROOM = "out of room "  # and a number: the message of a run in which a loop has appended more than was planned


class Change(NamedTuple):
    """A store to something that outlives the call: a statement on `target` and `values`."""

    template: str
    target: Ref
    values: tuple[Any, ...]
    path: str
    old: Any  # the real value that the last of `values` replaces, if the trace read it
    source: Source | None


class Feed(NamedTuple):
    """What the prologue passes as an input of the graph."""

    ref: Ref
    keys: frozenset[Hashable]  # pinning them makes the input a constant
    is_data: bool = False  # whether it is expected to differ at every call


class Symbolic(NamedTuple):
    """A symbolic size."""

    ref: Ref
    keys: set[Hashable]  # pinning them makes it a fixed size; there are none if the user asked for it


@functools.singledispatch
def stand_in(value: Any, recording: Recording, ref: Ref) -> Any:
    """What the user's code gets for `value`, which `ref` holds. It adds the guards that make that right."""
    raise NotImplementedError


class _Inner(Scope):
    """The scope of a branch or a loop's body."""

    def __init__(self, parent: Scope) -> None:
        super().__init__(parent.mode, parent)
        cast(Recording, self.root).children.append(self)

    def child(self) -> Scope:
        return _Inner(self)


class Recording(Scope):
    """The scope of a `ge.jit` function."""

    traces_numpy = True
    hooks: Any  # what the rewritten code calls, which knows how to call anything
    stager: Any  # what stages its branches and loops

    def __init__(self, plan: Plan, tape: Tape) -> None:
        super().__init__(Mode.RECORD)
        self.plan, self.tape = plan, tape
        self.specialises_sizes = not plan.is_frozen
        self.declared: Callable[[str], Mapping[int, str]] = lambda path: {}  # the axes that `dynamic=` names

        # How the graph and the tape meet
        self.feeds: dict[Value, Feed] = {}
        self.symbols: dict[str, Symbolic] = {}
        self.outputs: list[tuple[Value, Ref]] = []
        self.values: dict[Value, Any] = {}  # the contents in this call, as far as they have been needed
        self.recent: dict[Value, Any] = {}  # and some that the next to be needed may come from
        self.first_values: dict[Value, Value] = {}  # what each input of a staged loop's body is in its first step
        self.children: list[Scope] = []
        self._guarded_sizes = 0
        self._steps: Counter[str] = Counter()

        # What has been assumed
        self.seen: dict[str, str] = {}  # by path, in words for the log
        self.fixed: set[Hashable] = set()  # the keys that were taken as constants
        self.has_numbers = False
        self.compares_identities = False  # whether code without hooks may have found that two arrays are not one
        self.outcomes: list[bool] = []  # of Python's tests of what the graph computes

        # The stand-ins
        self._stand_ins: dict[int, tuple[Any, Ref]] = {}  # by the real object's id
        self._origins: dict[int, tuple[Any, Ref]] = {}  # by the stand-in's id
        self._alike: defaultdict[Hashable, list[Ref]] = defaultdict(list)
        self.watchers: list[Callable[[], Iterable[Change]]] = []  # each lists the stores to one of them
        self.holders: list[Any] = []  # those of them that can be stored to, or what keeps their contents
        self.namespaces: dict[int, Any] = {}  # by the id of the real globals
        self.attributes: dict[int, Any] = {}  # slots and classes' attributes, by their owner's id
        self.originals: dict[CodeType, CodeType] = {}  # of the rewritten code
        self.local_classes: set[type] = set()  # those that the trace has defined
        self.checked: set[Any] = set()  # the classes and functions whose untraced code has been guarded

        # Arrays
        self.arrays: list[Any] = []  # an `OuterArray` for each that was read
        self.bases: dict[int, tuple[Ref, Any]] = {}  # the memory of those that overlap, by its owner's id
        self.unchecked: list[tuple[Ref, Callable[..., Any]]] = []  # frozen ones, and what gives their digests
        self.combined: list[Ref] = []  # the lists whose items the prologue has read all at once
        self.birthplaces: dict[int, tuple[Any, Hashable]] = {}  # of the plain ones that the trace has made, by id
        self.lists: dict[int, tuple[Any, Hashable]] = {}  # likewise of plain lists

        # Effects, draws and host tasks
        self.effects: set[str] = set()  # what the function does besides storing, in words
        self.lock: Ref | None = None  # the user's lock that each call holds
        self.warning_filters, self.print_options = warnings.filters, np.get_printoptions()  # as the caller has them
        self.error_modes = np.geterr()
        self.bit_generators: set[int] = set()
        self.seeded: set[int] = set()  # the ids of the generators that the trace has made from a seed
        self.rehearsed: dict[int, Any] = {}  # by id, a copy of each generator that a host task draws from
        self.drawn_sizes: set[Any] = set()  # the values of the symbolic sizes that the latest draw was given
        self.host_calls: list[Any] = []
        self.passed: list[tuple[str, list[Any]]] = []  # each host task's name, and the real objects that it gets

        # Errors
        self.fragile: list[BaseException] = []  # those that other values might not cause
        self.caught_fragile = False
        self.swallowed: Any = None  # a refusal that an `except` block has met

    def apply(self, function: Any, traced: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.hooks.apply(function, traced, args, kwargs)

    def add_node(
        self, op: Operator, operands: Operands, attrs: Attrs, results: Results, name: str | None = None
    ) -> tuple[Value, ...]:
        outputs = super().add_node(op, operands, attrs, results, name)
        if self.plan.is_eager and op is not DATA and op is not _PythonCall:
            try:
                self.evaluate(outputs)
            except GEError:
                self.nodes.pop()
                raise
        return outputs

    def evaluate(self, wanted: Sequence[Value]) -> list[Array]:
        """The contents of `wanted` in the call that is being traced. Within a staged loop, those in its first step."""
        return rehearsal.evaluate(self, self.stager.scope, wanted)

    def reads_slices(self) -> bool:
        return self.plan.reads_slices or super().reads_slices()

    def may_update(self, root: Any) -> bool:
        return self.stager.may_update(root)

    def truth(self, condition: Tensor) -> bool | None:
        """Take the branch that this call's values take, and make each run check that its values do so too."""
        number, known = len(self.outcomes), self.tape.journal.value.get(OUTCOMES, ())
        if self.plan.is_frozen or current() is not self or (number >= MAX_TESTS and not self.plan.is_eager):
            return None
        flag = convert(reshaped(as_array(condition), ()), dtypes.BOOL)
        # What a run has found comes first, since its roundings may differ from the references'.
        is_found = number < len(known) and list(known[:number]) == self.outcomes
        self.outcomes.append(outcome := known[number] if is_found else bool(self.evaluate([flag.value])[0]))
        if not self.plan.is_eager:
            Assert(flag if outcome else ~flag, message=f"{OTHER_BRANCH}{number}")
        return outcome

    def child(self) -> Scope:
        return _Inner(self)

    def step_name(self, stem: Any) -> str:
        """A name for the next call of a function, which is the same in each trace that gets as far."""
        stem = stem if isinstance(stem, str) else getattr(stem, "__name__", "a call")
        self._steps[stem] += 1
        return stem if self._steps[stem] == 1 else f"{stem} #{self._steps[stem]}"

    # Reading

    def load(self, ref: Ref) -> Any:
        """The stand-in for the value of `ref`. An object has the same one however it is reached."""
        if id(ref.value) in self._stand_ins:
            known, first = self._stand_ins[id(ref.value)]
            self.tape.guard("{} is {}", ref, first)
            return known
        if issubclass(type(ref.value), tuple | list | dict | set | int | float | str | enum.Enum):
            self.hooks.guard_special_methods(type(ref.value))
        return stand_in.dispatch(type(ref.value))(ref.value, self, ref)

    def load_constant(self, value: Any, path: str) -> Any:
        """The stand-in for an object that reached the trace in a way that the prologue cannot repeat."""
        return self.load(self.tape.constant(value, path))

    def pin(self, ref: Ref) -> Any:
        """The value of `ref`, which is a constant, and must be the same in every call that is served."""
        assert is_constant(ref.value)
        guard_value(self.tape, ref)
        if ref.path:
            self.seen[ref.path] = reprlib.repr(ref.value)
        return ref.value

    def register(self, ref: Ref, substitute: Any, kind: Any = None) -> Any:
        """Make `substitute` the stand-in of the value of `ref`. Objects of one `kind` must stay distinct."""
        self._stand_ins[id(ref.value)] = self._origins[id(substitute)] = substitute, ref
        if kind is not None:
            self.keep_distinct(ref, kind)
        return substitute

    def keep_distinct(self, ref: Ref, kind: Hashable) -> None:
        alike = self._alike[kind]
        if len(alike) == 1:
            alike.append(self.tape.compute("{{id({})}}", alike[0]))
        if alike:
            self.tape.guard("id({0}) not in {1} and not {1}.add(id({0}))", ref, alike[1])
        else:
            alike.append(ref)

    def is_loaded(self, value: Any) -> bool:
        return id(value) in self._stand_ins

    def origin(self, substitute: Any) -> Ref | None:
        """Where the real object is that `substitute` stands for, if it is a stand-in."""
        return self._origins.get(id(substitute), (None, None))[1]

    def guard_frozen_arrays(self) -> None:
        for ref, key in self.unchecked:
            self.tape.guard("{}({}) == {}", key, ref, key(ref.value))

    # The graph's inputs and outputs

    def feed(self, tensor_type: TensorType, feed: Feed, name: str = "") -> Value:
        """A new input, named after its path."""
        value = self.add_input(name or feed.ref.path or f"input_{len(self.inputs)}", tensor_type)
        self.feeds[value] = feed
        return value

    def output(self, value: Value) -> Ref:
        """Make `value` an output of the graph. The result is its array, in the epilogue."""
        if self.stager.regions:
            return self.stager.log().output(value)
        self.outputs.append((value, self.tape.variable()))
        return self.outputs[-1][1]

    def symbol(self, ref: Ref, keys: Iterable[Hashable], name: str | None = None) -> Symbol:
        """The symbolic size that the int `ref` gives. Without a `name`, sizes that are equal now share one."""
        if name is None:
            equal = (known for known in self.symbols if self.hints[known] == ref.value)
            name = next(equal, f"size{len(self.symbols)}")
        if name in self.symbols:
            self.tape.guard("{} == {}", ref, self.symbols[name].ref)
        else:
            self.symbols[name], self.hints[name] = Symbolic(ref, set()), int(ref.value)
        self.symbols[name].keys.update(keys)
        return Symbol(name)

    def size_ref(self, dim: Dim) -> Ref | None:
        """The value of a size in the prologue. None if it depends on data."""
        names = sorted(symbol.name for symbol in dims.symbols(dim))
        if not self.symbols.keys() >= set(names):
            return None
        refs = [self.symbols[name].ref for name in names]
        if isinstance(dim, Symbol):
            return refs[0]
        evaluate = functools.partial(_evaluate, dim, names)
        return self.tape.compute("{}(" + "{}, " * len(refs) + ")", evaluate, *refs)

    def guard_sizes(self) -> None:
        """Check here in the prologue what the graph has assumed of its sizes so far."""
        for margin in list(self.guards)[self._guarded_sizes :]:
            if ref := self.size_ref(margin):
                self.tape.guard("{} >= 0", ref)
        self._guarded_sizes = len(self.guards)

    def size_keys(self, *sizes: Dim) -> frozenset[Hashable]:
        names = (symbol.name for symbol in dims.symbols(*sizes))
        return frozenset(key for name in names if name in self.symbols for key in self.symbols[name].keys)

    # Effects

    def require_effects(self, what: str, source: Source | None = None, may_repeat: bool = False) -> None:
        """Refuse an effect where it could not happen once for each call, or if it `may_repeat`, in each step."""
        self.effects.add(what)
        for name in {"vmap", "custom_vjp"}.intersection(self.transformations):
            cause = f"a function under {name} {what}, which it would not do as often as a plain call"
            raise TraceError(cause, "Do that outside it, and pass in what it needs.", source)
        if self.plan.is_frozen:
            cause = f"the function {what}, which a model of its own cannot do"
            raise TraceError(cause, "Pass state in and return the new state, or call the function itself.", source)
        if current() is not self and not (may_repeat and self.stager.is_in_loop):
            cause = f"a branch or a loop's body {what}"
            raise TraceError(cause, "Return the value from it, and do that afterwards.", source)

    @contextmanager
    def without_effects(self, subject: str = "a branch or a loop's body") -> Iterator[None]:
        """Refuse the stores to state that are made within, as by a loop's body, which is traced only once."""

        def keyed() -> dict[Hashable, Change]:
            return {(c.target, c.path, tuple(map(id, _flat(c.values)))): c for c in self.changes()}

        before = keyed()
        yield
        for change in (change for key, change in keyed().items() if key not in before):
            cause = f"{subject} writes to {change.path}"
            raise TraceError(cause, "Return the value from it, and store that afterwards.", change.source)

    @property
    def has_handlers(self) -> bool:
        """Whether any of the traced code may catch an error."""
        return any(map(catches, self.originals))

    def changes(self) -> list[Change]:
        return [change for watcher in self.watchers for change in watcher()]


def _flat(values: Iterable[Any]) -> list[Any]:
    return [item for value in values for item in (value if type(value) is list else [value]) if type(item) is not int]


def _evaluate(dim: Dim, names: Sequence[str], *sizes: int) -> int:
    return dims.evaluate(dim, dict(zip(names, sizes, strict=True)))


def refusal(
    value: Any, path: str, remedy: str = "Use it outside the function, and pass in what it gives."
) -> TraceError:
    kind = value.dtype if isinstance(value, np.ndarray) else ""
    return TraceError(
        f"{path} is a {type(value).__name__}{kind and f' of {kind}'}, which cannot be traced", remedy, user_source()
    )
