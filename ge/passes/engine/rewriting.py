"""The rewrite engine. It copies a graph node by node, and offers each new node to the rules.

A node's operands have been rewritten by then, and a replacement's own nodes are offered in turn, so one sweep
leaves nothing for the rules to do. Subgraphs are swept as they are copied.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ge.graph import CONST, DATA, Array, Graph, Node, Operator, Symbol, TensorType, Value, dims
from ge.graph.ir import Attrs, Operands
from ge.ops.core import Mode, Scope, Tensor
from ge.ops.core.interpreter import rebuild
from ge.ops.core.scope import Results
from ge.ops.flow.assertions import asserts
from ge.passes.engine.matching import Pattern
from ge.support.log import log

_MAX_NESTING = 16  # of rules firing on each other's replacements


def scalar_constant(value: Value) -> Array | None:
    return value.known if value.node.op is CONST and not value.type.shape else None


@dataclass(slots=True)
class Match:
    """What a rule is told: the node that it may replace, and a table of its own that lasts for the graph."""

    node: Node
    scope: Scope
    memo: dict[Any, Any]
    uses: Counter[Value]

    def is_shared(self, value: Value) -> bool:
        """Whether anything but one operand needs `value`, so that replacing its user would not remove it."""
        return self.uses[value] > 1

    @property
    def type(self) -> TensorType:
        return self.node.outputs[0].type

    @property
    def inputs(self) -> list[Tensor]:
        return [Tensor(self.scope, value) for value in self.node.inputs]


@dataclass(frozen=True, eq=False)
class Rule:
    """A local rewrite. `replace` gets the match and the pattern's named values, and returns tensors or None."""

    patterns: tuple[Pattern, ...]  # none: every node
    replace: Callable[..., Tensor | Sequence[Tensor] | None]

    @property
    def name(self) -> str:
        return self.replace.__name__


def rule(*patterns: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    return lambda function: Rule(patterns, function)


class _Rewriter(Scope):
    def __init__(
        self, rules: Sequence[Rule], uses: Counter[Value], mode: Mode, parent: Scope | None, hints: Mapping[str, int]
    ) -> None:
        super().__init__(mode, parent, hints)
        self._rules = rules
        self._uses = uses  # of the old graph's values, and of each new one that stands for some
        self._rules_by_op: dict[Operator, list[Rule]] = {}
        self._memos: dict[Rule, dict[Any, Any]] = {item: {} for item in rules}
        self._nesting = 0

    def child(self) -> Scope:
        return _Rewriter(self._rules, self._uses, self.mode, self, {})

    def copied(self, old: Value, new: Value) -> None:
        self._uses[new] = self._uses.get(new, 0) + self._uses.get(old, 0)

    def add_node(
        self, op: Operator, operands: Operands, attrs: Attrs, results: Results, name: str | None = None
    ) -> tuple[Value, ...]:
        outputs = super().add_node(op, operands, attrs, results, name)
        if op is DATA:
            return outputs
        if op not in self._rules_by_op:
            fits = (r for r in self._rules if not r.patterns or any(op.name in p.forms for p in r.patterns))
            self._rules_by_op[op] = list(fits)
        node = self.nodes[-1]
        for item in self._rules_by_op[op]:
            for tensors in self._ways(item, node) if item.patterns else ({},):
                if (replacement := self._try(item, node, tensors)) is not None:
                    if node.subgraphs():  # it might never count as dead, and would then run beside its replacement
                        self.nodes.remove(node)
                    return replacement
        return outputs

    def _ways(self, item: Rule, node: Node) -> Iterator[dict[str, Tensor]]:
        """The named values of each match of the rule's patterns."""
        for pattern in item.patterns:
            for bound in pattern.matches(node, {}) if pattern.may_match(node) else ():
                yield {name: Tensor(self, value) for name, value in bound.items() if isinstance(name, str)}

    def _try(self, item: Rule, node: Node, tensors: Mapping[str, Tensor]) -> tuple[Value, ...] | None:
        assert self._nesting < _MAX_NESTING, f"rule {item.name} keeps matching its own output"
        self._nesting += 1
        result = item.replace(Match(node, self, self._memos[item], self._uses), **tensors)
        self._nesting -= 1
        if result is None:
            return None
        values = tuple(tensor.value for tensor in ([result] if isinstance(result, Tensor) else result))
        if [value.type for value in values] == [value.type for value in node.outputs]:
            return values
        log.debug("rule %s declined %s: the replacement has another shape or dtype", item.name, node.name)
        return None

    def finish(self, name: str, outputs: Sequence[Value], output_names: Sequence[str] = ()) -> Graph:
        return remove_dead_nodes(super().finish(name, outputs, output_names))


def rewrite(graph: Graph, rules: Sequence[Rule], mode: Mode = Mode.EXPAND) -> Graph:
    """`graph` with `rules` applied, and without the nodes that nothing needs any more.

    The rules see primitives, or with `Mode.RECORD`, GE ops.
    """
    graphs = [graph, *(subgraph for node in graph.walk() for subgraph in node.subgraphs())]
    uses = Counter(value for item in graphs for value in (*item.outputs, *(v for n in item.nodes for v in n.inputs)))
    return rebuild(graph, _Rewriter(rules, uses, mode, None, graph.hints))


def pinned_nodes(graph: Graph) -> set[Node]:
    """The nodes that stay even if nothing uses their results."""
    pinned = set()
    # Later shapes may use a size that depends on data, without using the node that brought it in.
    sizes: set[Symbol] = set()
    for node in graph.nodes:
        known = len(sizes)
        for value in node.outputs:
            sizes |= dims.symbols(*value.type.shape)
        if node.op is DATA or len(sizes) > known or asserts(node):
            pinned.add(node)
    return pinned


def remove_dead_nodes(graph: Graph) -> Graph:
    needed = pinned_nodes(graph) | {value.node for value in graph.outputs}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update([value.node for value in node.inputs])
    return replace(graph, nodes=tuple(node for node in graph.nodes if node in needed))


def in_every_variant(graph: Graph, result: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """`result`, made from `graph`, with variants for other sizes that are those of `graph` after `transform`.

    A result that has been given its own way to build variants keeps that.
    """
    if (rebuild := graph.rebuild) is None or result.rebuild is not rebuild:
        return result

    def variant(sizes: Mapping[str, int]) -> Graph:
        return in_every_variant(other := rebuild(sizes), transform(other), transform)

    return replace(result, rebuild=variant)
