"""The conditions that a program states about its numbers: `torch._check`, and the guards that export records.

They are computed step by step, as the program wrote them. PyTorch's formula for one is of no use, since it is
simplified by what the conditions themselves claim.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch
from torch.fx import Node

from ge.errors import FailedAssertionError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_number, cast
from ge.frontends.torch.internals import READS_NUMBER
from ge.frontends.torch.registry import name_of
from ge.frontends.torch.sizes import computed
from ge.graph import dtypes
from ge.ops.core import Tensor
from ge.ops.flow.assertions import require
from ge.ops.library.basics import reshaped

# The names that each of `computed`'s operations has as a function in a graph, and in Python's syntax tree.
_SPELLINGS = {
    **{"Add": "add sym_sum Add", "Sub": "sub Sub", "Mul": "mul Mult", "Neg": "neg USub", "Abs": "abs"},
    **{"FloorDiv": "floordiv FloorDiv", "Mod": "mod Mod", "IntTrueDiv": "truediv Div", "Pow": "pow Pow"},
    **{"Max": "max sym_max", "Min": "min sym_min", "And": "and_ And BitAnd", "Or": "or_ Or BitOr"},
    **{"Equality": "eq Eq", "Unequality": "ne NotEq", "LessThan": "le LtE", "StrictLessThan": "lt Lt"},
    **{"GreaterThan": "ge GtE", "StrictGreaterThan": "gt Gt", "Not": "not_ sym_not Not", "ToFloat": "float sym_float"},
    **{"FloorToInt": "floor", "CeilToInt": "ceil", "TruncToInt": "trunc int sym_int", "RoundToInt": "round"},
    "OpaqueUnaryFn_sqrt": "sqrt _sym_sqrt",
}
_OPERATIONS = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_ABOUT_MEMORY = (".stride()", ".storage_offset()")  # a model's inputs may lie in memory in any way


def is_assertion(node: Node) -> bool:
    kinds = ("aten._assert_", "aten._functional_assert_", "aten.sym_constrain_range")
    return node.op == "call_function" and name_of(node.target).startswith(kinds)


def _number(x: Any, value_of: Callable[[Node], Any]) -> Tensor:
    if not isinstance(x, Node):
        return as_number(x)
    if x.op == "call_function":
        if x.target in READS_NUMBER:
            element = reshaped(value_of(x.args[0]), ())
            return cast(element, dtypes.F64 if element.dtype in dtypes.FLOATS else dtypes.I64)
        if x.target is torch.ops.aten.sym_size.int:
            return as_number(value_of(x.args[0]).dims[x.args[1]])
        if kind := _OPERATIONS.get(name_of(x.target)):
            operands = x.args[0] if isinstance(x.args[0], list | tuple) else x.args
            return computed(kind, [_number(item, value_of) for item in operands])
    return as_number(value_of(x))


def _require(condition: Tensor, message: str) -> None:
    require(cast(condition, dtypes.BOOL), FailedAssertionError, message)


def require_within(number: Tensor, least: int | None, most: int | None, name: str) -> None:
    if least is not None:
        _require(es.GreaterEqual(number, least), f"{name} must be at least {least}")
    if most is not None:
        _require(es.LessEqual(number, most), f"{name} must be at most {most}")


def translate_assertion(node: Node, value_of: Callable[[Node], Any]) -> None:
    name = name_of(node.target).split(".")[1].removeprefix("_functional")
    if name == "_assert_tensor_metadata":  # dtypes and ranks are fixed when the graph is built
        return
    subject, *rest = node.args
    if name in ("_assert_async", "_assert_scalar"):
        message = rest[0] if rest else node.kwargs.get("assert_msg", "an assertion failed")
        _require(_number(subject, value_of), message)
    elif name.startswith("sym_constrain_range"):
        least = node.kwargs.get("min")
        least = 0 if least is None and name.endswith("for_size") else least
        require_within(_number(subject, value_of), least, node.kwargs.get("max"), "a number that the program computes")
    else:
        raise UnsupportedError(f"the assertion {name} has no translation")


def require_guard(code: str, arguments: Mapping[str, Any]) -> None:
    """Make the run check a guard such as "L['x'].size()[0] % 3 == 0", where `L` holds the program's `arguments`."""

    def number(tree: ast.expr) -> Tensor:
        return as_number(value(tree))

    def apply(operation: ast.AST, *operands: ast.expr) -> Tensor:
        spelling = getattr(operation, "id", None) or getattr(operation, "attr", type(operation).__name__)
        return computed(_OPERATIONS[spelling], [number(operand) for operand in operands])

    def value(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(constant):
                return constant
            case ast.Name("L"):
                return arguments
            case ast.Subscript(whole, key):
                return value(whole)[ast.literal_eval(key)]
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return value(tensor).dims
            case ast.Attribute(whole, field):
                return getattr(value(whole), field)
            case ast.Call(function, operands):
                return apply(function, *operands)
            case ast.BoolOp(operation, operands):
                return apply(operation, *operands)
            case ast.UnaryOp(operation, operand):
                return apply(operation, operand)
            case ast.BinOp(left, operation, right):
                return apply(operation, left, right)
            case ast.IfExp(test, then, otherwise):
                return es.SelectV2(number(test), number(then), number(otherwise))
            case ast.Compare(first, operations, others):
                return reduce(es.LogicalAnd, map(apply, operations, [first, *others], others))
        raise KeyError(type(tree).__name__)

    if any(word in code for word in _ABOUT_MEMORY):
        return
    try:
        holds = number(ast.parse(code, mode="eval").body)
    except (AttributeError, LookupError, SyntaxError) as error:
        remedy = "Export it with fixed sizes, or with a torch.export.Dim for each size that varies."
        raise UnsupportedError(f"the program assumes {code}, which ge cannot check", remedy) from error
    _require(holds, f"the program was exported for inputs with {code}")
