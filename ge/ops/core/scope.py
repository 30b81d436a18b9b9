"""Scopes: where applied ops go. A scope records them, expands them into primitives, or evaluates them."""

from __future__ import annotations

import enum
import functools
import importlib
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Self

from ge.errors import Source, user_source
from ge.graph import CONST, DATA, Array, Dim, Graph, Node, Operator, TensorType, Value, dims
from ge.graph.constants import freeze
from ge.graph.ir import Attrs, Guard, Operands
from ge.support import locks

Results = Iterable[tuple[TensorType, Array | None]]  # the type of each output, and its contents if they are known

# Every op by its name. Conversions and guards, which come before the ops, find those that they need here.
OPS: dict[str, Any] = {}


class Mode(enum.Enum):
    RECORD = enum.auto()  # a GE op becomes one node
    EXPAND = enum.auto()  # a GE op runs its body, and each primitive becomes a node
    EVALUATE = enum.auto()  # as EXPAND, but every value is known, and no node is kept


class Site(NamedTuple):
    """The GE op on whose behalf nodes are being made."""

    name: str
    source: Source | None


@functools.cache
def _load_numpy_layer() -> None:
    """Tensors answer to NumPy's functions wherever users meet them: in a builder, a pass or a custom op too."""
    with locks.importing():
        importlib.import_module("ge.trace.numpy")


class Scope:
    """A graph under construction. A subgraph's scope has a parent, whose values it can capture."""

    is_untyped = False  # whether it records a pattern or a replacement graph, as `untyped` describes
    traces_numpy = False  # whether its handles stand for the values of a program that was written for NumPy
    # Whether Python may have the value of a symbolic size, which then holds only for calls with that size.
    specialises_sizes = False
    is_transformed = False  # whether its primitives are about to be differentiated or batched
    kept: Collection[Operator] = ()  # the GE ops that it records, though it expands others

    def __init__(
        self, mode: Mode, parent: Scope | None = None, hints: Mapping[str, int] | None = None, stays_open: bool = False
    ) -> None:
        """With `stays_open`, its tensors may be used while it is not active, as a GraphBuilder's are."""
        _load_numpy_layer()
        self.stays_open = stays_open
        self.mode = mode
        self.parent = parent
        self.root: Scope = parent.root if parent else self
        self.site: Site | None = parent.site if parent else None
        self.nesting: int = parent.nesting if parent else 0  # the branches and loops around it
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.captures: dict[Value, Value] = {}  # from the parent's value to the input that stands for it
        self.nonzeros: dict[Value, Value] = {}  # from a mask that a subscript has used to its positions
        self.checked: set[Dim] = set()  # expressions of local sizes that a run has found not to be negative
        if parent is None:
            self.hints = dict(hints or {})
            self.guards: dict[Dim, Guard] = {}
            self.exposes_sizes = False  # whether Python code has seen a symbolic size
            self.relies_on_flags = False  # whether it matters how inputs lie in memory, as it does for updates in place
            self.has_warned_of_float64 = False
            self.has_guessed = False  # whether an importer has let sizes choose which nodes there are
            self.will_run = False  # whether its primitives are for running, not for a type, an estimate or an analysis
            self.inlines_custom_ops = False  # even while it records
            # Tried in turn before an op's own body. Each takes the same arguments, and may decline with None.
            self.other_bodies: Mapping[Operator, Sequence[Callable[..., Any]]] = {}
            self.transformations: list[str] = []  # those whose function is being traced, from the outermost
            self.withdrawn: set[Value] = set()  # the values that have become part of such a function's own graph
            self.inferred: dict[Hashable, tuple[Results, dict[Dim, Guard]]] = {}  # for `inference`
            self.late_sizes = itertools.count()
            self._type_counts: Counter[str] = Counter()

    def child(self) -> Scope:
        """A scope for a subgraph."""
        return Scope(self.mode, self)

    def copied(self, old: Value, new: Value) -> None:
        """A hook: `replay` calls it with each value of the graph, and the value that stands for it here."""

    def apply(self, function: Any, traced: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A hook: a handle calls it with each of NumPy's functions and methods, and with what traces that."""
        return traced(*args, **kwargs)

    def truth(self, condition: Any) -> bool | None:
        """A hook: the outcome of Python's test of a tensor whose contents are not known, if it can be assumed."""
        return None

    def reads_slices(self) -> bool:
        """A hook: whether a slice may have a bound that only a run can read."""
        return active().nesting > 0

    def may_update(self, root: Any) -> bool:
        """A hook: the tensor `root` is about to be updated in place, from the active scope."""
        return root.scope is current()

    def lineage(self) -> Iterator[Scope]:
        """This scope, and those around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def captured(self) -> dict[Value, Value]:
        """For each input of this scope, or of one around it, that stands for a value further out: that value."""
        return {inner: outer for scope in self.lineage() for outer, inner in scope.captures.items()}

    def __enter__(self) -> Self:
        _active.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.stack.pop()

    def source(self) -> Source | None:
        return self.site.source if self.site else user_source()

    def locate(self, name: str) -> Site:
        return Site(name, self.source())

    @contextmanager
    def naming(self, site: Site) -> Iterator[None]:
        """Give the nodes that are made within the name and the source of `site`."""
        outer, self.site = self.site, site
        try:
            yield
        finally:
            self.site = outer

    def one_layer(self, stem: str) -> AbstractContextManager[None]:
        """Give the nodes that are made within one name, so that a precision mode rounds only around them."""
        return self.naming(self.site or self.locate(self._fresh_name(stem)))

    def at(self, source: Source | None, stem: str) -> AbstractContextManager[None]:
        """Make the nodes within on behalf of another line than the present one."""
        return self.naming(Site(self._fresh_name(stem), source))

    def add_node(
        self, op: Operator, operands: Operands, attrs: Attrs, results: Results, name: str | None = None
    ) -> tuple[Value, ...]:
        """Append a node, and return its outputs."""
        if self.mode is Mode.EVALUATE:
            node = Node(op, op.name, (), {}, None)
            return tuple(Value(node, index, *result) for index, result in enumerate(results))
        if name is None:
            name = self.site.name if self.site else self._fresh_name(op.name)
        node = Node(op, name, operands, attrs, self.source())
        node.outputs = tuple([Value(node, index, kind, known) for index, (kind, known) in enumerate(results)])
        self.nodes.append(node)
        return node.outputs

    def _fresh_name(self, op_type: str) -> str:
        counts = self.root._type_counts
        counts[op_type] += 1
        return f"{op_type}_{counts[op_type] - 1}"

    def add_constant(self, array: Array) -> Value:
        if self.mode is not Mode.EVALUATE:
            array = freeze(array)
        return self.add_node(CONST, (), {"value": array}, [(TensorType(array.dtype, array.shape), array)])[0]

    def add_input(self, name: str, tensor_type: TensorType) -> Value:
        tensor_type.check_limits()
        (value,) = self.add_node(DATA, (), {"index": len(self.inputs)}, [(tensor_type, None)], name)
        self.inputs.append(value)
        return value

    def capture(self, value: Value, owner: Scope) -> Value | None:
        """What stands here for a value of `owner`; None unless `owner` is this scope or encloses it."""
        if owner is self:
            return None if value in self.root.withdrawn else value
        outer = self.parent.capture(value, owner) if self.parent else None
        if outer is None:
            return None
        if outer.known is not None and outer.known.dtype != object:
            return self.add_constant(outer.known)
        if outer not in self.captures:
            self.captures[outer] = self.add_input(outer.node.name, outer.type)
            self.captures[outer].known = outer.known
        return self.captures[outer]

    def _own_guards(self) -> tuple[Guard, ...]:
        """All but those on sizes that are read from data within an op, which guards them again as it is expanded."""
        guards = tuple(self.guards.values())
        read = {size for size in dims.symbols(*self.guards) if dims.depends_on_data(size)}
        for node in self.nodes if read else ():
            read -= dims.symbols(*(size for value in node.outputs for size in value.type.shape))
        return tuple(guard for guard in guards if guard.is_implied is False or not read & dims.symbols(guard.margin))

    def finish(self, name: str, outputs: Sequence[Value], output_names: Sequence[str] = ()) -> Graph:
        names = tuple(output_names) or tuple(f"output_{index}" for index in range(len(outputs)))
        graph = Graph(name, tuple(self.inputs), tuple(self.nodes), tuple(outputs), names)
        if self.parent is None:
            graph.guards, graph.hints = self._own_guards(), self.hints
            graph.is_replayable = not self.exposes_sizes
        return graph


class _Active(threading.local):
    def __init__(self) -> None:
        self.stack: list[Scope | None] = [None]


_active = _Active()


def current() -> Scope | None:
    """This thread's innermost scope."""
    return _active.stack[-1]


def active() -> Scope:
    """The innermost scope, for code that only runs within one, such as an op's body."""
    scope = current()
    assert scope is not None, "no scope is active"
    return scope


@contextmanager
def suspended() -> Iterator[None]:
    """Run a user's function on plain arrays, from within an op that is being evaluated."""
    depth = len(_active.stack)
    _active.stack.append(None)
    try:
        yield
    finally:
        del _active.stack[depth:]  # with any scopes that an error has left open
