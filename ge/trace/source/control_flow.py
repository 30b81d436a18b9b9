"""The rewrite of branches, loops and jumps. Each hook is a method of `ge.trace.flow.hooks.Flow`.

Statements stay in their frame. To stage a branch, the hooks let both its arms run, and to stage a loop they give it one
symbolic item, as many times as it takes to learn what it changes. On plain values they steer as Python would.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ge.ops.core.handle import HOOKS
from ge.trace.source.liveness import dead_names
from ge.trace.source.sites import Exit, Site

_SEE_VARIABLES = ("locals", "vars", "eval", "exec", "breakpoint")
_SOURCES = ("range", "enumerate", "zip", "reversed")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CONTROL = (ast.If, ast.For, ast.While, ast.Assert)
_UNEVALUATED = ("annotation", "returns", "pattern", "type_params")


def _hook(name: str, like: ast.AST, *arguments: Any) -> Any:
    function = ast.Attribute(ast.Attribute(ast.Name(HOOKS, ast.Load()), "flow", ast.Load()), name, ast.Load())
    plain: list[Any] = [tuple(x) if type(x) is Site else x for x in arguments]
    given = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in plain]
    call = ast.copy_location(ast.Call(function, given, []), like)
    call.end_lineno, call.end_col_offset = call.lineno, call.col_offset  # Python gives a method's call its last line
    call.is_hook = True  # type: ignore[attr-defined]
    return call


def _within(manager: ast.expr, body: list[ast.stmt]) -> Any:
    statement = ast.copy_location(ast.With([ast.withitem(manager)], body), manager)
    statement.is_hook = True  # type: ignore[attr-defined]
    return statement


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes within `node`, but not within the functions and classes that it defines."""
    for child in ast.iter_child_nodes(node):
        yield child
        yield from () if isinstance(child, _SCOPES) else _own_nodes(child)


def _is_simple(function: ast.FunctionDef) -> bool:
    """Whether its variables are its own affair, and it runs to its end in one go."""
    return not any(
        isinstance(node, ast.Yield | ast.YieldFrom)
        or (isinstance(node, ast.Name) and node.id in _SEE_VARIABLES and isinstance(node.ctx, ast.Load))
        for node in _own_nodes(function)
    )


class _Context(NamedTuple):
    """Where a statement stands. A jump is *blocked* if it would pass a `with` or a `finally`, and so run code."""

    dead: dict[ast.stmt, tuple[str, ...]] | None = None  # None where statements stay as they are
    loop: int = -1
    blocks_break: bool = False
    blocks_return: bool = False


class Transformer(ast.NodeTransformer):
    """Leaves alone what is not evaluated as it is written, such as annotations and patterns."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        kept = {field: vars(node).pop(field) for field in _UNEVALUATED if field in vars(node)}
        super().generic_visit(node)
        vars(node).update(kept)
        return node


class ControlFlow(Transformer):
    def __init__(self) -> None:
        self._numbers, self._context = itertools.count(), _Context()

    def _in(self, context: _Context, node: Any) -> Any:
        """Visit the parts of a node, or a list of statements, in another context."""
        outer, self._context = self._context, context
        visited = self.generic_visit(ast.Module(node, []) if isinstance(node, list) else node)
        self._context = outer
        return visited.body if isinstance(node, list) else visited  # type: ignore[attr-defined]

    def _site(self, node: Any, **details: bool) -> Site:
        return Site(node.lineno, next(self._numbers), (self._context.dead or {}).get(node, ()), **details)

    # Functions and jumps

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Its body becomes `with call(): ...` and then `return result()`."""
        if not _is_simple(node) or not any(isinstance(inner, _CONTROL) for inner in _own_nodes(node)):
            return self._in(_Context(), node)
        first = int(ast.get_docstring(node, clean=False) is not None)
        self._in(_Context(dead_names(node)), node)
        end = ast.copy_location(ast.Return(_hook("result", node)), node)
        node.body[first:] = [_within(_hook("call", node), node.body[first:]), end]
        return node

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return self._in(_Context(), node)

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_With(self, node: ast.AST) -> ast.AST:
        return self._in(self._context._replace(blocks_break=True, blocks_return=True), node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        return self.visit_With(node) if node.finalbody else self.generic_visit(node)

    visit_TryStar = visit_With

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if self._context.dead is not None:
            node.value = _hook("returning", node, node.value, self._context.blocks_return)
        return node

    def _jump(self, node: ast.stmt, way: Exit) -> Any:
        """A jump comes after `jump()`, which raises if it would leave something that is being staged."""
        context = self._context
        if context.dead is None:
            return node
        return [
            ast.copy_location(ast.Expr(_hook("jump", node, int(way), context.loop, context.blocks_break)), node),
            node,
        ]

    def visit_Break(self, node: ast.Break) -> Any:
        return self._jump(node, getattr(node, "way", Exit.BREAK))

    def visit_Continue(self, node: ast.Continue) -> Any:
        return self._jump(node, Exit.CONTINUE)

    # Statements

    def _branch(self, site: Site, test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> list[ast.stmt]:
        skip = ast.copy_location(ast.Expr(_hook("skip", test)), test)
        first = ast.If(_hook("test", test, test, site, True), [_within(_hook("arm", test, site.number), body)], [skip])
        rest = _within(_hook("arm", test, site.number), orelse or [ast.copy_location(ast.Pass(), test)])
        return [ast.copy_location(part, test) for part in (first, ast.If(_hook("goes_on", test), [rest], []))]

    def visit_If(self, node: ast.If) -> Any:
        """`if test(c): with arm(): ...; else: skip()`, and then `if goes_on(): with arm(): ...` for its `else`."""
        if self._context.dead is None or isinstance(node.test, ast.Constant):
            return self.generic_visit(node)
        site, test = self._site(node), self._test(node.test)
        return self._branch(site, test, self._in(self._context, node.body), self._in(self._context, node.orelse))

    def visit_Assert(self, node: ast.Assert) -> Any:
        if self._context.dead is None:
            return self.generic_visit(node)
        site, test = self._site(node), self._test(node.test)
        failure = ast.copy_location(ast.Assert(ast.Constant(False), node.msg and self.visit(node.msg)), node)
        branch = self._branch(site, test, [ast.copy_location(ast.Pass(), node)], [failure])
        return ast.copy_location(ast.If(ast.Name("__debug__", ast.Load()), branch, []), node)

    def _loop(self, node: ast.For | ast.While, target: ast.expr, items: Any, body: list[ast.stmt]) -> list[ast.stmt]:
        """`for target in iterate(items): with step(): ...`, and then `if completed(): ...` for its `else`."""
        context = self._context
        names = {x.id for x in ast.walk(target) if isinstance(x, ast.Name)}
        used = {x.id for statement in body for x in ast.walk(statement) if isinstance(x, ast.Name)}
        site = self._site(
            node,
            has_else=bool(node.orelse),
            has_jumps=any(isinstance(x, ast.Break | ast.Continue | ast.Return) for x in ast.walk(ast.Module(body, []))),
            ignores_items=names.isdisjoint(used),
        )
        source = _hook("iterate", node, self.visit(items), site) if items else _hook("forever", node, site)
        target, body = self.visit(target), self._in(context._replace(loop=site.number, blocks_break=False), body)
        loop = ast.copy_location(ast.For(target, source, [_within(_hook("step", node, site.number), body)], []), node)
        if not node.orelse:
            return [loop]
        ending = Site(node.lineno, next(self._numbers))
        return [loop, *self._branch(ending, _hook("completed", node, site.number), self._in(context, node.orelse), [])]

    def visit_For(self, node: ast.For) -> Any:
        if self._context.dead is None:
            return self.generic_visit(node)
        pending = [node.iter]
        while pending:
            call = pending.pop()
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in _SOURCES:
                call.func, call.is_hook = _hook("source", call, call.func), True  # type: ignore[attr-defined]
                pending += call.args
        return self._loop(node, node.target, node.iter, node.body)

    def visit_While(self, node: ast.While) -> Any:
        """It is an endless `for`, which starts with `if not test: break`."""
        if self._context.dead is None:
            return self.generic_visit(node)
        leave = ast.copy_location(ast.Break(), node)
        leave.way = Exit.DONE  # type: ignore[attr-defined]
        check = ast.copy_location(ast.If(node.test, [ast.copy_location(ast.Pass(), node)], [leave]), node)
        return self._loop(node, ast.Tuple([], ast.Store()), None, [check, *node.body])

    # Expressions

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        return self._operator(node, as_test=True) if isinstance(node, ast.BoolOp) else self.visit(node)

    def _either(self, site: Site, like: ast.AST, is_first_done: ast.expr, second: ast.expr) -> ast.expr:
        return ast.copy_location(
            ast.IfExp(is_first_done, _hook("second", like, second, site.number), _hook("taken", like)), like
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        """`second(b) if first(a if test(c) else skipped()) else taken()`."""
        if isinstance(node.test, ast.Constant):
            return self.generic_visit(node)
        site = self._site(node)
        test = _hook("test", node, self._test(node.test), site, False)
        first = ast.copy_location(ast.IfExp(test, self.visit(node.body), _hook("skipped", node)), node)
        return self._either(site, node, _hook("first", node, first, site.number), self.visit(node.orelse))

    def _operator(self, node: ast.BoolOp, as_test: bool) -> ast.expr:
        """`a and b` is `second(b) if needs_more(a) else taken()`."""
        if any(isinstance(value, ast.Constant) for value in node.values[:-1]):
            return self.generic_visit(node)  # type: ignore[return-value]
        values = [_hook("truth", x, self._test(x)) if as_test else self.visit(x) for x in node.values]
        result = values.pop()
        for value in reversed(values):
            site = self._site(node)
            result = self._either(site, node, _hook("needs_more", node, value, site, type(node.op) is ast.And), result)
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._operator(node, as_test=False)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return (
            _hook("negated", node, self._test(node.operand), self._site(node)) if is_not else self.generic_visit(node)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is `a < keep(b) and kept() < c`."""
        if len(node.ops) == 1 or any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return self.generic_visit(node)
        middle, number = node.comparators[0], next(self._numbers)
        is_repeatable = isinstance(middle, ast.Name | ast.Constant)
        first = ast.Compare(node.left, node.ops[:1], [middle if is_repeatable else _hook("keep", node, middle, number)])
        rest = ast.Compare(
            copy.copy(middle) if is_repeatable else _hook("kept", node, number), node.ops[1:], node.comparators[1:]
        )
        return self.visit(
            ast.copy_location(ast.BoolOp(ast.And(), [ast.copy_location(x, node) for x in (first, rest)]), node)
        )
