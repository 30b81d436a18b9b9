"""Which of the names that a branch or a loop assigns are never read afterwards. Those need not come out of it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
Function = ast.FunctionDef | ast.AsyncFunctionDef

_NONE: Names = frozenset()
_RUN_LATER = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp, ast.ClassDef)


class _Targets(NamedTuple):
    """The names that are live where a jump or an error may lead."""

    always: Names
    after_break: Names = _NONE
    after_continue: Names = _NONE


def _reads(*nodes: ast.AST | None) -> Names:
    found = (inner for node in nodes if node for inner in ast.walk(node))
    named = (node.target if isinstance(node, ast.AugAssign) else _loaded(node) for node in found)
    return frozenset(node.id for node in named if isinstance(node, ast.Name))


def _loaded(node: ast.AST) -> ast.AST | None:
    return None if isinstance(getattr(node, "ctx", None), ast.Store) else node


def _bound(*targets: ast.expr) -> Iterator[str]:
    for target in targets:
        if isinstance(target, ast.Name):
            yield target.id
        elif isinstance(target, ast.Tuple | ast.List):
            yield from _bound(*target.elts)


def _assigned(node: ast.AST) -> Names:
    names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    definitions = (x.name for x in ast.walk(node) if isinstance(x, Function))
    return frozenset([*names, *definitions])


def _shared(function: Function) -> Iterator[str]:
    """The names that other code may read at any time. A generator expression in a call is taken to be used there."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    consumed = {id(x.args[0]) for x in nodes if isinstance(x, ast.Call) and x.args and _consumes(x.func)}
    for node in nodes:
        if isinstance(node, ast.Nonlocal | ast.Global):
            yield from node.names
        elif isinstance(node, _RUN_LATER) and not (isinstance(node, ast.GeneratorExp) and id(node) in consumed):
            yield from _reads(node)


def _consumes(function: ast.expr) -> bool:
    return isinstance(function, ast.Name) and function.id in ("sum", "min", "max", "any", "all", "list", "tuple")


class _Liveness:
    def __init__(self) -> None:
        self.after: dict[ast.stmt, Names] = {}

    def block(self, statements: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        """The names that are live before `statements`, if `live` are after them."""
        for statement in reversed(statements):
            live = self._statement(statement, live, targets) | targets.always
        return live

    def _note(self, node: ast.stmt, live: Iterable[str]) -> None:
        self.after[node] = self.after.get(node, _NONE).union(live)

    def _statement(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.Break() | ast.Continue():
                return targets.after_break if isinstance(node, ast.Break) else targets.after_continue
            case ast.Return() | ast.Raise():
                return _reads(node)
            case ast.Assign():
                return live.difference(_bound(*node.targets)) | _reads(node)
            case ast.If():
                self._note(node, live | self._where_jumps_lead(node, targets))
                return _reads(node.test) | self.block(node.body, live, targets) | self.block(node.orelse, live, targets)
            case ast.For() | ast.While():
                return self._loop(node, live, targets)
            case ast.With():
                return _reads(*node.items) | self.block(node.body, live, targets)
            case ast.Try() | ast.TryStar() | ast.Match():  # any of their parts may come next
                targets = targets._replace(always=targets.always | live | _reads(node))
                parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
                blocks = (getattr(part, field, ()) for part in parts for field in ("body", "orelse", "finalbody"))
                return targets.always.union(*(self.block(block, targets.always, targets) for block in blocks))
        return live | _reads(node)

    def _where_jumps_lead(self, node: ast.stmt, targets: _Targets) -> Names:
        has_jumps = any(isinstance(inner, ast.Break | ast.Continue) for inner in ast.walk(node))
        return targets.always | (targets.after_break | targets.after_continue if has_jumps else _NONE)

    def _loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        head = self.block(node.orelse, live, targets) | (_reads(node.test) if isinstance(node, ast.While) else _NONE)
        for _ in range(2):  # the second round finds nothing new, but tells the statements within of the next step
            start = self.block(node.body, head, _Targets(targets.always, live, head))
            head |= start.difference(_bound(node.target)) | _reads(node.target) if isinstance(node, ast.For) else start
        self._note(node, head | live | targets.always)
        return head | (_reads(node.iter) if isinstance(node, ast.For) else _NONE)


def dead_names(function: Function) -> dict[ast.stmt, tuple[str, ...]]:
    """For each `if` and each loop, what it assigns but nothing reads after it, or after a step of the loop."""
    liveness, always = _Liveness(), frozenset(_shared(function))
    liveness.block(function.body, always, _Targets(always))
    return {node: tuple(sorted(_assigned(node) - live)) for node, live in liveness.after.items()}
