"""Finding a function's source, checking that it is what runs, and compiling it with the hooks."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import operator
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from ge.trace.source.rewriter import rewrite

_FUTURES = functools.reduce(
    operator.or_, (getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL"))
)


def rewritten(code: CodeType, module_globals: dict[str, Any]) -> CodeType:
    """`code` with the hooks, or `code` itself if there is no source that compiles to it."""
    found = _from_source(code, module_globals)
    if found is None:
        linecache.checkcache(code.co_filename)  # its module may have been edited and loaded again
        found = _from_source(code, module_globals)
    return found or code


def _from_source(code: CodeType, module_globals: dict[str, Any]) -> CodeType | None:
    text = "".join(linecache.getlines(code.co_filename, module_globals))
    if not text and code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)]
    for versions in _compilations(code.co_filename, text, code.co_firstlineno, code.co_flags & _FUTURES):
        if found := versions.get(code) or next((versions[x] for x in versions if _is_but_for_asserts(x, code)), None):
            return found
    return None


def _is_but_for_asserts(compiled: CodeType, live: CodeType) -> bool:
    """Whether `live` is `compiled` with its asserts rewritten by pytest, which only adds names and constants."""
    if (compiled.co_qualname, compiled.co_firstlineno, compiled.co_freevars) != (
        live.co_qualname,
        live.co_firstlineno,
        live.co_freevars,
    ):
        return False
    parts, wanted = (
        {
            repr(x)
            for each in (code, *nested(code))
            for x in (*each.co_names, *each.co_consts)
            if not isinstance(x, CodeType)
        }
        for code in (live, compiled)
    )
    return repr("@pytest_ar") in parts and wanted <= parts


def _compilations(file: str, text: str, line: int, flags: int) -> Iterator[dict[CodeType, CodeType]]:
    statements, imports = _parsed(text)
    for statement in statements:
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        if first <= line <= (statement.end_lineno or first):
            # Python compiles `a.f()` differently if it sees that `a` is imported. IPython shows it one statement alone.
            yield _versions(file, statement, imports, flags)
            yield _versions(file, statement, (), flags)


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[list[ast.stmt], tuple[str, ...]]:
    """The top-level statements of a module, and the names that it imports there."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they were given when it was imported
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return [], ()
    return module.body, tuple(sorted(set(_imported(module)) - {"*"}))


def _imported(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.alias):
            yield child.asname or child.name.partition(".")[0]
        elif not isinstance(child, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _imported(child)


@functools.lru_cache(maxsize=1024)
def _versions(file: str, statement: ast.stmt, imports: tuple[str, ...], flags: int) -> dict[CodeType, CodeType]:
    """The code of each function within `statement`, and that of its rewritten form."""
    prelude = [ast.fix_missing_locations(ast.Import([ast.alias(name)])) for name in imports]

    def functions(tree: ast.stmt) -> list[CodeType]:
        module = compile(ast.Module([*prelude, tree], []), file, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        return list(nested(module))

    for with_control_flow in (True, False):  # its hooks add blocks, of which Python allows only 20 within each other
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            hooked = functions(rewrite(pickle.loads(pickle.dumps(statement)), with_control_flow))  # the quickest copy
            return dict(zip(functions(statement), hooked, strict=True))
    return {}


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code of all the functions within `code`, in the order of the source."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested(constant)
