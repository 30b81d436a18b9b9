"""Running a pass that matches and replaces, until nothing is left for it to do. The safety checks are made here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ge import errors
from ge.errors import GEError, PluginError, Source
from ge.graph import CONST, Graph, Node, Value, dims
from ge.graph.ir import Guard
from ge.ops.core.tensor import ValueNeededError
from ge.passes.engine.matching import Miss
from ge.passes.user.editor import GraphEditor
from ge.passes.user.patterns import Occurrence

MAX_GENERATIONS = 64  # of replacements whose match holds nothing but what the pass itself has made

_TYPE_ERRORS = (errors.ShapeError, errors.DTypeError, errors.RangeError, errors.BoundsError, ValueNeededError)


class Declined(Exception):
    """The reason to leave a match as it is."""


@dataclass
class Sweep:
    op_types: Collection[str]  # of the nodes at which `find` may find something
    find: Callable[[GraphEditor, Node, list[Miss]], Iterable[Occurrence]]
    propose: Callable[[GraphEditor, Occurrence], Sequence[Any]]  # for the leading outputs, unless it raises Declined
    source: Source | None
    _judged: set[Hashable] = field(default_factory=set)
    _counted: set[Hashable] = field(default_factory=set)
    _generations: dict[Node, int] = field(default_factory=dict)

    def run(self, editor: GraphEditor) -> None:
        # Besides making nodes, a replacement can free a tensor whose other user stood in the way of an earlier match.
        while self._round(editor):
            pass
        for node in editor.nodes:
            if any(node.subgraphs()):
                self._run_within(editor, node)

    def _run_within(self, editor: GraphEditor, node: Node) -> None:
        for child in editor.subgraphs(node):
            if node in self._generations:
                self._generations.update(dict.fromkeys(child.nodes, self._generations[node]))
            self.run(child)

    def _round(self, editor: GraphEditor) -> bool:
        """Try each node once. New nodes wait for the next round, or one that gains users could be replaced for ever."""
        pending, is_changed = editor.nodes[::-1], False
        while pending:
            node = pending.pop()
            if node.type in self.op_types and node in editor._ranks:
                is_new = node in self._generations
                if (added := self._visit(editor, node)) is not None:
                    pending += reversed(added) if is_new else ()
                    is_changed = True
        return is_changed

    def _visit(self, editor: GraphEditor, node: Node) -> list[Node] | None:
        misses: list[Miss] = []
        is_found = False
        for found in self.find(editor, node, misses):
            is_found = True
            if (nodes := frozenset(found.nodes)) not in self._counted:
                self._counted.add(nodes)
                editor._tally.matches += 1
            if objection := _outside_use(editor, found):
                editor._tally.decline(node, objection)
            elif found not in self._judged:
                self._judged.add(found)
                if (added := self._replace(editor, node, found)) is not None:
                    self._count_generation(editor, found, added)
                    return added
        if misses and not is_found:
            editor._tally.decline(node, max(misses, key=lambda miss: miss[:2]).reason)
        return None

    def _replace(self, editor: GraphEditor, node: Node, found: Occurrence) -> list[Node] | None:
        try:
            news = self._proposal(editor, node, found)
        except Declined as reason:
            editor._tally.decline(node, str(reason))
            return None
        return editor._replace(found.outputs[: len(news)], news)

    def _proposal(self, editor: GraphEditor, node: Node, found: Occurrence) -> list[Value]:
        scope = editor._draft_for(node)
        root, guard_count = scope.root, len(scope.root.guards)
        root.exposes_sizes = False
        try:
            with scope:
                results = self.propose(editor, found)
            news = editor._values(results, found.outputs[: len(results)])
        except GEError as error:
            needs_a_size = isinstance(error, errors.TraceError) and root.exposes_sizes
            is_refused = isinstance(error, errors.UnsupportedError) and error.subject
            if not (isinstance(error, _TYPE_ERRORS) or needs_a_size or is_refused):
                raise
            cause = error.headline
            verdict = (
                "it needs a symbolic size" if needs_a_size else "the replacement is invalid for the matched shapes"
            )
            raise Declined(f"{verdict}: {cause}") from None
        finally:
            assumed = [root.guards.popitem()[1] for _ in range(len(root.guards) - guard_count)]
        if unmet := [guard for guard in assumed if not _may_assume(guard, editor._root._original)]:
            raise Declined(f"the replacement needs {unmet[-1].claim}, which the graph's shapes do not promise")
        if left := [value for value in found.outputs[len(news) :] if editor._is_used(value)]:
            raise Declined(f"{left[0]} is used, and the replacement gives nothing for it")
        root.guards.update((guard.margin, guard) for guard in assumed)
        return news

    def _count_generation(self, editor: GraphEditor, found: Occurrence, added: Sequence[Node]) -> None:
        matched = [node for node in found.nodes if node.op is not CONST] or list(found.nodes)
        generation = 1 + min(self._generations.get(node, 0) for node in matched)
        if generation > MAX_GENERATIONS:
            raise PluginError(
                f"pass {editor._tally.name} keeps matching its own output: it has replaced "
                f"{found.outputs[0].node.name} {MAX_GENERATIONS} times over",
                "Return ops that it does not match, or refuse them in meet_requirements.",
                self.source,
            )
        self._generations.update(dict.fromkeys([*matched, *added], generation))


def _may_assume(guard: Guard, graph: Graph) -> bool:
    """Whether a replacement may add these guards: only that inputs are not empty. An empty call then gets a variant."""
    symbols = dims.symbols(guard.margin)
    if graph.rebuild is None or not symbols <= dims.symbols(*(size for x in graph.inputs for size in x.type.shape)):
        return False
    if any(graph.hints.get(symbol.name) == 0 for symbol in symbols):  # this is that variant
        return False
    return dims.is_nonnegative(dims.substitute(guard.margin, {symbol.name: symbol + 1 for symbol in symbols}))


def _outside_use(editor: GraphEditor, found: Occurrence) -> str | None:
    """Whether something else needs a tensor that the replacement would remove. A constant can simply stay."""
    inner = (value for node in found.nodes if node.op is not CONST for value in node.outputs)
    for value in inner:
        if value not in found.outputs:
            if value in found.inputs:
                return f"{value} is also used as an input of the match"
            user = next((user for user in editor._users_of(value) if user not in found.nodes), None)
            if user is editor._exit:
                return f"{value} is also used outside the match, as an output of the graph"
            if user:
                return f"{value} is also used outside the match, by {user.name}"
    return None
