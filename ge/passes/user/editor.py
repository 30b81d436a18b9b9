"""A copy of a graph that users' passes edit. It knows each tensor's users, and keeps the graph typed and acyclic."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ge.errors import ArgumentError
from ge.graph import Graph, Node, Operator, Value, dims
from ge.graph.ir import map_operands, map_subgraphs
from ge.ops.core import Mode, Scope, Tensor, as_tensor
from ge.ops.core.interpreter import rebuild
from ge.ops.core.scope import Site
from ge.passes.engine.rewriting import pinned_nodes, remove_dead_nodes
from ge.support.log import log


@dataclass
class Tally:
    """What one pass did to one graph."""

    name: str
    matches: int = 0
    replacements: int = 0
    declined: dict[str, None] = field(default_factory=dict)  # each reason once, in order

    def decline(self, node: Node, reason: str) -> None:
        if (text := f"{node.name} ({node.type}): {reason}") not in self.declined:
            self.declined[text] = None
            log.debug("pass %s declined %s", self.name, text)


class GraphTensor(Tensor):
    """Output number `index` of `node`. It prints as `node_name:index`, and ops apply to it as to any tensor."""

    @property
    def node(self) -> Node:
        return self.value.node

    @property
    def index(self) -> int:
        return self.value.index

    def _text(self) -> str:
        return repr(self.value)


class _Use(NamedTuple):
    node: Node
    slot: int
    item: int | None  # its place in the slot, if that is a list


def _uses_by(node: Node) -> Iterator[tuple[Value, _Use]]:
    for slot, operand in enumerate(node.operands):
        if isinstance(operand, tuple):
            yield from ((value, _Use(node, slot, item)) for item, value in enumerate(operand))
        elif operand is not None:
            yield operand, _Use(node, slot, None)


def _sorted_after(nodes: Iterable[Node], producers: Callable[[Node], Iterable[Node]]) -> list[Node] | None:
    """`nodes` and all that they depend on, each after its producers; None if there is a cycle."""
    done: dict[Node, None] = {}
    path: dict[Node | None, Iterator[Node]] = {None: iter(nodes)}
    stack: list[Node | None] = [None]
    while stack:
        following = next((node for node in path[stack[-1]] if node not in done), None)
        if following is None:
            del path[finished := stack.pop()]
            done.update({finished: None} if finished else {})
        elif following in path:
            return None
        else:
            path[following] = iter(producers(following))
            stack.append(following)
    return list(done)


class GraphEditor:
    """The graph that a `FusionBasePass` is given. Apply ops to its tensors, and put the results in with `replace`."""

    def __init__(self, graph: Graph, tally: Tally, hints: Mapping[str, int], parent: GraphEditor | None = None) -> None:
        self.name = graph.name
        self._original, self._tally = graph, tally
        self._root: GraphEditor = parent._root if parent else self
        # A pass's ops go here, and join the graph only if a replacement needs them.
        self._scope = Scope(Mode.RECORD, hints=hints, stays_open=True)
        if parent:
            self._scope.root = parent._scope.root
        else:
            self._scope.guards.update((guard.margin, guard) for guard in graph.guards)
            self._scope.late_sizes = itertools.count(_late_size_count(graph))
        self._children: dict[Node, list[GraphEditor]] = {}
        self._names = {node.name for node in graph.nodes}
        self._name_numbers = itertools.count()
        self._changes_known_values = False
        # The nodes of the graph. No node has a lower rank than its producers, which bounds the search for a cycle.
        self._ranks: dict[Node, int] = {}
        self._uses: defaultdict[Value, dict[str, dict[_Use, None]]] = defaultdict(dict)  # by the type of the user
        self._copy(remove_dead_nodes(graph))

    def _copy(self, graph: Graph) -> None:
        copies: dict[Value, Value] = {}
        pinned, self._pinned = pinned_nodes(graph), set()
        for rank, old in enumerate(graph.nodes):
            node = Node(old.op, old.name, map_operands(copies.__getitem__, old.operands), old.attrs, old.source)
            node.outputs = tuple(Value(node, value.index, value.type, value.known) for value in old.outputs)
            copies.update(zip(old.outputs, node.outputs, strict=True))
            self._adopt(node, rank)
            if old in pinned:
                self._pinned.add(node)
        self._inputs = tuple(copies[value] for value in graph.inputs)
        # The graph's outputs are the operands of a node that is not in it, so that they need no cases of their own.
        self._exit = Node(Operator(""), "the graph", (tuple(copies[value] for value in graph.outputs),), {}, None)
        self._link(self._exit)

    @property
    def nodes(self) -> list[Node]:
        """The nodes as they are now, in an order in which they can run."""
        by_rank = sorted(self._ranks, key=self._ranks.__getitem__)
        return _sorted_after(by_rank, lambda node: (value.node for value in node.inputs)) or []

    @property
    def inputs(self) -> list[GraphTensor]:
        return list(map(self._tensor, self._inputs))

    @property
    def outputs(self) -> list[GraphTensor]:
        return list(map(self._tensor, self._exit.inputs))

    def find(self, *op_types: str) -> list[Node]:
        """The nodes of these types."""
        return [node for node in self.nodes if node.type in op_types]

    def inputs_of(self, node: Node) -> list[Any]:
        """A node's operands, as its op takes them: tensors, lists of them, and None for one that is left out."""
        return [list(x) if isinstance(x, tuple) else x for x in map_operands(self._tensor, node.operands)]

    def outputs_of(self, node: Node) -> list[GraphTensor]:
        return list(map(self._tensor, node.outputs))

    def users(self, tensor: Tensor) -> list[Node]:
        """The nodes that take `tensor`."""
        return [node for node in dict.fromkeys(self._users_of(tensor.value_in(self._scope))) if node is not self._exit]

    def subgraphs(self, node: Node) -> list[GraphEditor]:
        """An editor for each branch or body of a control-flow node."""
        if node not in self._children:
            self._children[node] = [GraphEditor(graph, self._tally, {}, self) for graph in node.subgraphs()]
        return self._children[node]

    def replace(self, old: Any, new: Any) -> bool:
        """Make the users of `old` take `new`, except those that were made for `new`. Each is a tensor or a list.

        What nothing needs any more is removed. The result is False, and the debug log says why, if the change would
        alter a shape or a dtype or make a cycle.
        """
        olds, news = (list(x) if isinstance(x, list | tuple) else [x] for x in (old, new))
        if not olds or len(olds) != len(news) or not all(isinstance(x, Tensor) for x in olds):
            raise ArgumentError("replace takes tensors of the graph, and as many new ones", "See outputs_of(node).")
        values = [x.value_in(self._scope) for x in olds]
        self._tally.matches += 1
        return self._replace(values, self._values(news, values)) is not None

    def _tensor(self, value: Value) -> GraphTensor:
        return GraphTensor(self._scope, value)

    def _values(self, results: Sequence[Any], olds: Sequence[Value]) -> list[Value]:
        with self._scope as scope:
            return [as_tensor(x, old.type.dtype).value_in(scope) for x, old in zip(results, olds, strict=True)]

    def _draft_for(self, node: Node) -> Scope:
        """The scope, set to give new nodes the source line of `node`."""
        self._scope.site = Site(node.name, node.source)
        self._scope.nodes.clear()
        return self._scope

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(dict.fromkeys(reversed(list(nodes))), key=self._ranks.__getitem__)

    def _users_of(self, value: Value, op_types: Iterable[str] | None = None) -> Iterator[Node]:
        by_type = self._uses[value]
        return (use.node for name in (by_type if op_types is None else op_types) for use in by_type.get(name, ()))

    def _is_used(self, value: Value) -> bool:
        return any(self._uses[value].values())

    def _replace(self, olds: Sequence[Value], news: Sequence[Value]) -> list[Node] | None:
        """The nodes that join the graph, in order; None if the replacement is declined."""
        changes = {old: new for old, new in zip(olds, news, strict=True) if old is not new}
        if objection := self._objection(changes):
            self._tally.decline(olds[0].node, objection)
            return None
        rank = min(self._ranks[old.node] for old in changes)

        def producers(node: Node) -> Iterator[Node]:
            inputs = (changes.get(value, value) for value in node.inputs) if node in self._ranks else node.inputs
            return (value.node for value in inputs if self._ranks.get(value.node, rank) >= rank)

        starts = (new.node for new in changes.values() if self._ranks.get(new.node, rank) >= rank)
        if (needed := _sorted_after(starts, producers)) is None:
            self._tally.decline(olds[0].node, "the replacement would make a cycle, since it needs its own result")
            return None
        added = [node for node in needed if node not in self._ranks]
        self._ranks.update((node, rank) for node in needed if node in self._ranks)
        moved = [(new, self._uses.pop(old, {})) for old, new in changes.items()]
        for node in added:
            self._adopt(node, rank)
        for new, by_type in moved:
            for use in itertools.chain(*by_type.values()):
                self._redirect(use, new)
        self._remove_unused(value.node for value in (*changes, *changes.values()))
        self._name(added, changes)
        self._root._changes_known_values |= any(old.known is not None for old in changes)
        self._tally.replacements += 1
        return added

    def _objection(self, changes: Mapping[Value, Value]) -> str | None:
        for old, new in changes.items():
            if old.node not in self._ranks:
                return f"{old} is not in the graph"
            if old.type != new.type:
                what = "dtype" if old.type.shape == new.type.shape else "shape"
                return f"the replacement would change the {what} of {old} from {old.type} to {new.type}"
        return None if changes else "the replacement is the matched tensor itself"

    def _adopt(self, node: Node, rank: int) -> None:
        self._ranks[node] = rank
        self._link(node)

    def _link(self, node: Node) -> None:
        for value, use in _uses_by(node):
            self._uses[value].setdefault(node.type, {})[use] = None

    def _redirect(self, use: _Use, new: Value) -> None:
        node, slot, item = use
        operands: list[Any] = list(node.operands)
        operands[slot] = new if item is None else (*operands[slot][:item], new, *operands[slot][item + 1 :])
        node.operands = tuple(operands)
        self._uses[new].setdefault(node.type, {})[use] = None

    def _remove_unused(self, candidates: Iterable[Node]) -> None:
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node in self._ranks and node not in self._pinned and not any(map(self._is_used, node.outputs)):
                del self._ranks[node]
                for value, use in _uses_by(node):
                    del self._uses[value][node.type][use]
                    pending.append(value.node)

    def _name(self, added: Sequence[Node], changes: Mapping[Value, Value]) -> None:
        """A node that takes another's place takes its name, by which options and acl know it."""
        vacant = {old.node: new.node for old, new in changes.items() if old.node not in self._ranks}
        inherited = {new: old.name for old, new in vacant.items()}
        for node in added:
            fresh = (f"{self._tally.name}/{node.type}_{number}" for number in self._name_numbers)
            node.name = inherited.get(node) or next(name for name in fresh if name not in self._names)

    def _commit(self) -> Graph:
        """The graph with the edits, or the very one that was given if there are none."""
        if not self._tally.replacements:
            return self._original
        nodes = self.nodes
        for node in nodes:
            if children := self._children.get(node):
                node.attrs = _with_edits(node.attrs, children)
        graph = replace(self._original, inputs=self._inputs, nodes=tuple(nodes), outputs=self._exit.inputs)
        if self._root is not self:
            return graph
        graph.guards = tuple(self._scope.guards.values())
        # An edit that was right under the guards may be wrong for sizes that break them.
        graph.is_replayable = graph.is_replayable and not graph.guards
        # Shapes may have been worked out from the values that were replaced.
        return rebuild(graph, Scope(Mode.RECORD, hints=graph.hints)) if self._changes_known_values else graph

    def __repr__(self) -> str:
        return repr(replace(self._original, inputs=self._inputs, nodes=tuple(self.nodes), outputs=self._exit.inputs))


def _with_edits(attrs: Mapping[str, Any], editors: Iterable[GraphEditor]) -> Mapping[str, Any]:
    """`attrs` with each subgraph as its editor has left it."""
    remaining = iter(editors)
    return map_subgraphs(lambda _: next(remaining)._commit(), attrs)


def _late_size_count(graph: Graph) -> int:
    """How many numbers the sizes that depend on data have taken."""
    sizes = dims.symbols(*{size for node in graph.walk() for value in node.outputs for size in value.type.shape})
    numbers = (size.name.removeprefix("?") for size in sizes if size.name.startswith("?"))
    return max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)
