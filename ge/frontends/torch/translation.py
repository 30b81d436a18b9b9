"""The walk over an FX graph of ATen ops, which calls their translators."""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ge.errors import GEError, Source, UnsupportedError
from ge.frontends.importing import site
from ge.frontends.torch import internals
from ge.frontends.torch.basics import cast
from ge.frontends.torch.conditions import is_assertion, translate_assertion
from ge.frontends.torch.decomposition import decomposed
from ge.frontends.torch.internals import READS_NUMBER, pytree
from ge.frontends.torch.registry import Call, translator_of
from ge.frontends.torch.sizes import SYMBOLIC, Symbols, lone_symbol, number_dtype
from ge.frontends.torch.tensors import as_array, check_plain, dtype_of
from ge.graph import Array, Symbol, TensorType, dtypes
from ge.graph.index_maps import inverse
from ge.ops.core import Tensor, active, as_tensor
from ge.ops.library.basics import permuted, reshaped

# What these keywords ask for shows in the type of the result, from which translators take it.
_ABOUT_RESULT = frozenset(
    "dtype output_dtype out_int32 layout device memory_format pin_memory non_blocking requires_grad".split()  # noqa: SIM905
)
_signature = functools.cache(inspect.signature)
_STACK_ENTRY = re.compile(r'File "(.*)", line (\d+), in (\S+)')


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def source_of(node: Node) -> Source | None:
    """The innermost line of the user's model that led to `node`."""
    entries = _STACK_ENTRY.findall(node.meta.get("stack_trace") or "")
    outside = [entry for entry in entries if not entry[0].startswith(torch.__path__[0])] or entries
    return Source(outside[-1][0], int(outside[-1][1]), outside[-1][2]) if outside else None


def _known_keywords(op: Any, translator: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    """The keywords that the translator takes. Any other argument is refused, unless it changes nothing."""
    signature = _signature(translator)
    keywords = {name for name, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY}
    formals = internals.formals_of(op)
    defaults = {formal.name: formal.default_value for formal in formals if formal.has_default_value()}
    for name in kwargs.keys() - keywords - _ABOUT_RESULT:
        if name not in defaults or isinstance(kwargs[name], Tensor) or kwargs[name] != defaults[name]:
            raise UnsupportedError(f"its argument {name} is unknown")
    known = {name: value for name, value in kwargs.items() if name in keywords}
    try:
        signature.bind(None, *args, **known)
    except TypeError as error:
        raise UnsupportedError(f"its arguments are unknown: {error}") from None
    return known


class Frame:
    """The tensors that stand for the nodes of one FX graph, in the active scope."""

    def __init__(self, symbols: Symbols | None = None, within: tuple[Any, ...] = ()) -> None:
        self.symbols = symbols or Symbols()
        self.values: dict[Node, Any] = {}
        self._within = within  # the ops whose decompositions this graph is part of

    def add_symbol(self, symbol: Any, is_size: bool) -> None:
        """An input that gives a symbol its value: a size as the shape [size, 0], and any other number as a scalar."""
        scope = active()
        if is_size:
            self.symbols.sizes[symbol] = size = Symbol(symbol.name)
            scope.add_input(symbol.name, TensorType(dtypes.BOOL, (size, 0)))
        else:
            value = scope.add_input(symbol.name, TensorType(number_dtype(symbol), ()))
            self.symbols.numbers[symbol] = Tensor(scope, value)

    def add_input(self, node: Node, order: Sequence[int] | None = None) -> None:
        """An input for a tensor, which is passed with its axes in `order`. Call `conform` once all have been added."""
        example, scope = node.meta["val"], active()
        check_plain(example)
        shape: list[Any] = []
        for axis, size in enumerate(example.shape):
            if (symbol := lone_symbol(size)) is not None:
                shape.append(self.symbols.sizes.setdefault(symbol, Symbol(symbol.name)))
            elif isinstance(size, int) or size.node.expr.is_Integer:
                shape.append(int(size))
            else:
                shape.append(Symbol(f"{node.name}_{axis}"))
        order = range(example.ndim) if order is None else order
        value = scope.add_input(node.name, TensorType(dtype_of(example.dtype), tuple(shape[axis] for axis in order)))
        self.values[node] = permuted(Tensor(scope, value), inverse(order))

    def conform(self, node: Node) -> None:
        self.values[node] = self.symbols.conform(self.values[node], node.meta["val"].shape)

    def add_constant(self, node: Node, array: Array) -> None:
        with site(*(active().site or (node.name, None))):
            self.values[node] = as_tensor(array)

    def value(self, node: Node) -> Any:
        if is_number(node):
            return self.symbols.scalar(node.meta["val"])
        if node.op != "get_attr" or node in self.values:
            return self.values[node]
        attribute = operator.attrgetter(node.target)(node.graph.owning_module)
        if isinstance(attribute, GraphModule):
            return lambda *inputs: Frame(self.symbols, self._within).run(attribute, inputs)
        if not isinstance(attribute, torch.Tensor):
            raise UnsupportedError(f"it takes a {type(attribute).__name__}")
        check_plain(attribute)
        with internals.unset_fake_temporarily():
            self.add_constant(node, as_array(getattr(attribute, "constant", attribute)))
        return self.values[node]

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """Translate a whole graph, and give what it returns."""
        self.values.update(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "call_function":
                self.apply(node)
        return map_arg(module.graph.output_node().args[0], self.value)

    def apply(self, node: Node) -> None:
        """Translate a call. Arithmetic on symbolic numbers is left until one is used, as its result is a formula."""
        if node.target in READS_NUMBER:
            if (symbol := lone_symbol(node.meta["val"])) is not None:
                self.symbols.numbers[symbol] = cast(reshaped(self.value(node.args[0]), ()), number_dtype(symbol))
        elif is_number(node):
            pass
        elif node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
        else:
            name, source = active().site or (node.name, source_of(node))
            try:
                with site(name, source):
                    if is_assertion(node):
                        translate_assertion(node, self.value)
                    else:
                        self.values[node] = self._as_declared(self._translate(node), node.meta.get("val"))
            except GEError as error:
                error.source = source
                raise

    def _translate(self, node: Node) -> Any:
        op = node.target
        for example in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(example, torch.Tensor):
                check_plain(example)
        is_operator = isinstance(op, internals.OpOverload)
        if "val" not in node.meta or op in self._within or internals.is_in_place(op):
            raise UnsupportedError("it has no translation")
        examples = pytree.tree_leaves([item.meta.get("val") for item in (node, *node.all_input_nodes)])
        if translator := translator_of(op, any(isinstance(x, torch.Tensor) and x.is_complex() for x in examples)):
            args, kwargs = self._arguments(node) if is_operator else map_arg((node.args, node.kwargs), self.value)
            named = _known_keywords(op, translator, args, kwargs)
            if (result := translator(Call(node, self.symbols), *args, **named)) is not NotImplemented:
                return result
        body, inputs = decomposed(node), [self.value(item) for item in node.all_input_nodes]
        try:
            return Frame(self.symbols, (*self._within, op)).run(body, inputs)
        except UnsupportedError as error:
            raise UnsupportedError("it has no translation") from error

    def _arguments(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        def size(item: Node) -> Any:
            return self.symbols.size(item.meta["val"])

        args, kwargs = [], {}
        for position, formal in enumerate(internals.formals_of(node.target)):
            given = node.args[position] if position < len(node.args) else node.kwargs.get(formal.name)
            if given is None and position >= len(node.args) and formal.name not in node.kwargs:
                given = formal.default_value
            value = map_arg(given, size if "int" in str(formal.type) else self.value)
            if formal.kwarg_only:
                kwargs[formal.name] = value
            else:
                args.append(list(value) if isinstance(value, list | tuple) else value)
        return args, kwargs

    def _as_declared(self, result: Any, example: Any) -> Any:
        if isinstance(example, list | tuple):
            padded = [*result, *[None] * (len(example) - len(result))]
            return [self._as_declared(*pair) for pair in zip(padded, example, strict=True)]
        if result is None or not isinstance(example, torch.Tensor):
            return result
        if result.ndim != example.ndim and result.value.type.size == 1:  # see `as_vector`
            result = reshaped(result, [1] * example.ndim)
        if result.ndim != example.ndim:
            raise UnsupportedError(f"its translation has rank {result.ndim}, not {example.ndim}")
        return self.symbols.conform(cast(result, dtype_of(example.dtype)), example.shape)
