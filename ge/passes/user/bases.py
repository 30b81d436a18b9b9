"""The classes that users' passes derive from."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from ge.errors import ArgumentError, Source, user_source
from ge.es_api import GraphBuilder
from ge.graph import Graph, Node, Value
from ge.ops.core import suspended, untyped
from ge.ops.core.operands import OPS, leaves
from ge.ops.core.untyped import Placeholder
from ge.passes.engine.matching import Miss
from ge.passes.user import registry
from ge.passes.user.editor import GraphEditor, GraphTensor, Tally
from ge.passes.user.patterns import Constants, Finder, Occurrence, short_power
from ge.passes.user.sweep import Declined, Sweep

Method = TypeVar("Method", bound=Callable[..., Any])

_MAX_INPUTS = 256  # of a pattern


class FusionBasePass:
    """A pass that edits the whole graph. It defines `run(self, graph)`, which is given a `GraphEditor`."""

    _source: ClassVar[Source | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.__module__.startswith(f"{__package__}."):
            cls._source = user_source()
            registry.note_subclass(cls)

    @classmethod
    def _lacks(cls) -> str | None:
        """What the class has yet to define."""
        return None if hasattr(cls, "run") else "run"

    def _apply(self, graph: Graph, tally: Tally) -> Graph:
        editor = GraphEditor(graph, tally, graph.hints)
        returned = self.run(editor)  # type: ignore[attr-defined]
        if isinstance(returned, Graph):
            raise ArgumentError("run returns a graph", "Edit the one that it is given, with replace.", self._source)
        return editor._commit()


class _ReplacingPass(FusionBasePass):
    def _sweep(self) -> Sweep:
        raise NotImplementedError

    def _apply(self, graph: Graph, tally: Tally) -> Graph:
        sweep = self._sweep()
        if not any(node.type in sweep.op_types for node in graph.walk()):
            return graph
        editor = GraphEditor(graph, tally, {})  # with no typical sizes, nothing is decided by them
        sweep.run(editor)
        return editor._commit()

    def _ask(self, inputs: list[Any], subject: Any) -> list[Any]:
        """What the user's methods want in the place of `subject`, a match or a node."""
        if hasattr(self, "meet_requirements") and not self.meet_requirements(subject):
            raise Declined("meet_requirements refused it")
        method = self.replacement  # type: ignore[attr-defined]
        with untyped.recording():
            result = method(inputs, subject) if _takes_two(method) else method(inputs)
        if result is None:
            raise Declined("replacement returned None")
        if isinstance(result, Graph):
            tensors = [x for x in leaves(inputs) if x is not None]
            if len(result.inputs) > len(tensors):
                self._refuse(f"returns a graph of {len(result.inputs)} inputs, where {len(tensors)} were matched")
            return untyped.inline(result, tensors)
        if any(isinstance(x, Placeholder) for x in leaves(result)):
            self._refuse("returns a tensor of a GraphBuilder", "Return builder.build([tensor]).")
        return list(result) if isinstance(result, list | tuple) else [result]

    def _refuse(self, fault: str, remedy: str = "") -> NoReturn:
        code = getattr(self.replacement, "__code__", None)  # type: ignore[attr-defined]
        source = Source(code.co_filename, code.co_firstlineno, code.co_name) if code else self._source
        raise ArgumentError(f"replacement {fault}", remedy, source)


def _takes_two(method: Callable[..., Any]) -> bool:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is not None and code.co_argcount - inspect.ismethod(method) > 1


@dataclass(frozen=True)
class PatternMatcherConfig:
    const_value_match: bool = False


class PatternMatcherConfigBuilder:
    """Makes the settings that a `PatternFusionPass` gives to `super().__init__`."""

    def __init__(self) -> None:
        self._config = PatternMatcherConfig()

    def enable_const_value_match(self) -> Self:
        """Constants must have the same dtype and bits. A number in a pattern is then float32 or int32."""
        self._config = PatternMatcherConfig(const_value_match=True)
        return self

    def build(self) -> PatternMatcherConfig:
        return self._config


@dataclass(frozen=True, eq=False)
class MatchResult:
    """Where a pattern occurs."""

    pattern_name: str
    nodes: list[Node]  # in the graph's order, with the constants but without the producers of the inputs
    inputs: list[GraphTensor]
    outputs: list[GraphTensor]
    captured: list[GraphTensor]  # the inputs in the order that the pattern visits them, and then the outputs


class Pattern:
    """A graph to look for, made with `GraphBuilder`. Its name is the graph's."""

    def __init__(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            cause = f"a pattern is a Pattern or a Graph, not a {type(graph).__name__}"
            raise ArgumentError(cause, "Use the result of GraphBuilder.build.")
        self.graph = graph
        self._captured: list[Value] = [*graph.inputs, *graph.outputs]

    def capture_tensor(self, tensor: Any) -> Self:
        """Add the result of one of the pattern's ops to each match's `captured`, after the inputs and outputs."""
        if not isinstance(value := getattr(tensor, "value", None), Value):
            raise ArgumentError(f"a {type(tensor).__name__} cannot be captured", "Pass a tensor of the pattern.")
        self._captured += [] if value in self._captured else [value]
        return self

    def _finders(self, constants: Constants) -> Iterator[Finder]:
        for shortens_powers in (False, True) if any(map(short_power, self.graph.nodes)) else (False,):
            yield Finder(self.graph, self._captured, constants, shortens_powers)


class _Inputs:
    """What a `@pattern` method is given. Indexing it declares inputs."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self.visited: dict[int, Any] = {}

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice) and key.stop is not None and key.stop >= 0:
            return [self[index] for index in range(key.start or 0, key.stop, key.step or 1)]
        if not isinstance(key, int) or not 0 <= key < _MAX_INPUTS:
            self.__iter__()
        if key not in self.visited:
            self.visited[key] = self._builder.create_input(key)
        return self.visited[key]

    def __iter__(self) -> NoReturn:
        raise ArgumentError("a pattern's inputs have no number until it says so", "Write inputs[0], or inputs[:3].")

    __len__ = __iter__


def pattern(method: Method) -> Method:
    """Mark a method of `(self, inputs)` as a pattern. It applies ops to `inputs[0]` and so on, and returns results."""
    method._is_pattern = True  # type: ignore[attr-defined]
    return method


class PatternFusionPass(_ReplacingPass):
    """A pass that replaces each occurrence of its patterns. It defines:

    - `@pattern` methods, or else `patterns(self)`, which returns `Pattern`s or `Graph`s;
    - optionally `meet_requirements(self, match)`, which says whether to replace a `MatchResult`;
    - `replacement(self, inputs)` or `replacement(self, inputs, match)`, which returns tensors or a `Graph`.
    """

    _config = PatternMatcherConfig()

    def __init__(self, config: PatternMatcherConfig | None = None) -> None:
        if config is not None and not isinstance(config, PatternMatcherConfig):
            cause = f"a pass's configuration cannot be a {type(config).__name__}"
            raise ArgumentError(cause, "Use the result of PatternMatcherConfigBuilder().build().")
        self._config = config or self._config

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if cls._pattern_methods() and hasattr(cls, "patterns"):
            raise ArgumentError(f"{cls.__name__} has both @pattern methods and patterns()", "Keep one or the other.")
        super().__init_subclass__(**kwargs)

    @classmethod
    def _pattern_methods(cls) -> list[str]:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        return [
            name for name, member in members.items() if inspect.isfunction(member) and "_is_pattern" in vars(member)
        ]

    @classmethod
    def _lacks(cls) -> str | None:
        if not cls._pattern_methods() and not hasattr(cls, "patterns"):
            return "a @pattern method or patterns"
        return None if hasattr(cls, "replacement") else "replacement"

    def _recorded(self, method: str) -> Pattern:
        with GraphBuilder(f"{type(self).__name__}_{method}_pattern") as builder:
            inputs = _Inputs(builder)
            if (outputs := getattr(self, method)(inputs)) is None:
                raise ArgumentError(f"pattern {method} returns nothing", "Return its results.", self._source)
        recorded = Pattern(builder.build(outputs))
        recorded._captured = [*(x.value for x in inputs.visited.values()), *recorded.graph.outputs]
        return recorded

    def _sweep(self) -> Sweep:
        with suspended(), untyped.recording():
            given = self.patterns() if hasattr(self, "patterns") else map(self._recorded, self._pattern_methods())
            patterns = [x if isinstance(x, Pattern) else Pattern(x) for x in _listed(given)]
        constants = Constants(self._config.const_value_match, hasattr(self, "meet_requirements"))
        finders = [finder for item in patterns for finder in item._finders(constants)]

        def find(editor: GraphEditor, node: Node, misses: list[Miss]) -> Iterator[Occurrence]:
            for finder in finders:
                if node.type in finder.root.forms:
                    yield from finder.find(editor, node, misses)

        return Sweep({name for finder in finders for name in finder.root.forms}, find, self._propose, self._source)

    def _propose(self, editor: GraphEditor, found: Occurrence) -> list[Any]:
        inputs, outputs, captured = ([editor._tensor(value) for value in values] for values in found[2:])
        results = self._ask(list(inputs), MatchResult(found.pattern_name, list(found.nodes), inputs, outputs, captured))
        if len(results) != len(outputs):
            self._refuse(f"returns {len(results)} tensors, where {found.pattern_name} has {len(outputs)} outputs")
        return results


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Sequence | Iterator) else [given]


class DecomposePass(_ReplacingPass):
    """A pass that replaces single nodes, whatever their attributes. It defines:

    - `op_types`, the names of the ops;
    - optionally `meet_requirements(self, node)`;
    - `replacement(self, inputs)` or `replacement(self, inputs, node)`. Unused last outputs may be left out.
    """

    op_types: ClassVar[str | Sequence[str]] = ()

    @classmethod
    def _lacks(cls) -> str | None:
        return "op_types" if not cls.op_types else None if hasattr(cls, "replacement") else "replacement"

    def _sweep(self) -> Sweep:
        names = [self.op_types] if isinstance(self.op_types, str) else list(self.op_types)
        if unknown := [name for name in names if name not in OPS]:
            raise ArgumentError(f"there is no op {unknown[0]!r}", "Use the names in es_all.", self._source)

        def find(editor: GraphEditor, node: Node, misses: list[Miss]) -> list[Occurrence]:
            return [Occurrence(node.type, (node,), node.inputs, node.outputs, ())]

        return Sweep(names, find, self._propose, self._source)

    def _propose(self, editor: GraphEditor, found: Occurrence) -> list[Any]:
        (node,) = found.nodes
        results = self._ask(editor.inputs_of(node), node)
        if not 0 < len(results) <= len(node.outputs):
            self._refuse(f"returns {len(results)} tensors, where {node.type} has {len(node.outputs)} outputs")
        return results
