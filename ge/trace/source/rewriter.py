"""The rewrite of a syntax tree. Each hook is a method of `Hooks`, and does what Python does on plain values.

Most hooks wrap one operand and leave the operation to Python, in the user's own frame. So tracebacks, `super()`,
private names and the order of evaluation are as they were.
"""

from __future__ import annotations

import ast
import copy
import itertools
from types import CodeType
from typing import TypeVar

from ge.ops.core.handle import HOOKS
from ge.trace.source.control_flow import ControlFlow, Transformer

Tree = TypeVar("Tree", bound=ast.AST)


def _hook(name: str, like: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), like)


class _Rewriter(Transformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        """`f(x)` is `callee(f)(x)`."""
        is_hook, function = hasattr(node, "is_hook"), node.func
        if is_hook and isinstance(function, ast.Attribute):
            node.args = list(map(self.visit, node.args))
            return node
        self.generic_visit(node)
        node.func = node.func if is_hook else _hook("callee", function, node.func)
        return node

    def visit_List(self, node: ast.List | ast.ListComp) -> ast.expr:
        """`[a]` is `made([a])`."""
        self.generic_visit(node)
        return _hook("made", node, node) if isinstance(getattr(node, "ctx", ast.Load()), ast.Load) else node

    visit_ListComp = visit_List

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """`x.a` is `owner(x).a`, whether it is loaded, stored or deleted."""
        self.generic_visit(node)
        node.value = _hook("owner", node.value, node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        """`x[i]` is `indexed(x)[i]`, whether it is loaded, stored or deleted."""
        self.generic_visit(node)
        node.value = _hook("indexed", node.value, node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """`a + b` is `made(a + b)`, and `a % b`, which may format text, is `made(modulo(a, b))`."""
        self.generic_visit(node)
        is_modulo = isinstance(node.op, ast.Mod)
        return _hook("made", node, _hook("modulo", node, node.left, node.right) if is_modulo else node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return (
            node
            if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant)
            else _hook("made", node, node)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """`a is b` is `same(a, b)`."""
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        is_repeatable = all(isinstance(x, ast.Name | ast.Constant) for x in operands[1:-1])
        if not is_repeatable or not all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return _hook("made", node, node)
        pairs = zip(node.ops, itertools.pairwise(operands), strict=True)
        tests = [_hook("same" if isinstance(op, ast.Is) else "distinct", node, *pair) for op, pair in pairs]
        return ast.copy_location(ast.BoolOp(ast.And(), tests) if len(tests) > 1 else tests[0], node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """`f"a{x!r:s}"` is `text("a", field(x, ord("r"), "s"))`."""

        def part(item: ast.expr) -> ast.expr:
            if not isinstance(item, ast.FormattedValue):
                return item
            spec = self.visit(item.format_spec) if item.format_spec else ast.Constant("")
            return _hook("field", node, self.visit(item.value), ast.Constant(item.conversion), spec)

        return _hook("text", node, *map(part, node.values))

    def visit_TemplateStr(self, node: ast.expr) -> ast.expr:
        return node  # its format specifications must stay f-strings

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        self.generic_visit(node)
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        classes = [copy.deepcopy(part.cls) for part in patterns if isinstance(part, ast.MatchClass)]
        node.subject = _hook("subject", node.subject, node.subject, *classes)
        return node

    def visit_With(self, node: ast.With) -> ast.stmt:
        """Its body gets a handler that raises again, since the context manager may catch an error too."""
        handler = ast.copy_location(ast.ExceptHandler(None, None, [ast.Raise()]), node)
        self.generic_visit(node)
        if not hasattr(node, "is_hook"):
            node.body = [ast.copy_location(ast.Try(node.body, [self.visit(handler)], [], []), node)]
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """A handler starts with `caught()`, which raises again what the user's code must not swallow."""
        self.generic_visit(node)
        node.body.insert(0, ast.copy_location(ast.Expr(_hook("caught", node)), node))
        return node


def catches(code: CodeType) -> bool:
    """Whether rewritten code may catch an error."""
    return "caught" in code.co_names


def rewrite(tree: Tree, with_control_flow: bool) -> Tree:
    """Put the hooks into `tree`, in place. Every node keeps its line."""
    if with_control_flow:
        tree = ast.fix_missing_locations(ControlFlow().visit(tree))
    return ast.fix_missing_locations(_Rewriter().visit(tree))
