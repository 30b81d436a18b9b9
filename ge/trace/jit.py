"""`ge.jit`: tracing on the first call of each kind, and as little as possible on every later one."""

from __future__ import annotations

import copy
import functools
import operator
import reprlib
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ge.compiler import convert
from ge.errors import ArgumentError
from ge.graph import Graph
from ge.graph.signature import bind_sizes
from ge.model.model import MAX_LAUNCHERS, Model, remember
from ge.ops.core import Tensor, current, suspended
from ge.options import Options
from ge.support import locks
from ge.support import log as logging
from ge.support.log import log
from ge.support.plugins import refresh as refresh_plugins
from ge.trace import trees
from ge.trace.arguments import Call, Input, Parameters
from ge.trace.capture import SnapshotTable
from ge.trace.static import static_key
from ge.trace.tracing import InputsDecideShapes, Tracer

_MAX_SIGNATURES = 256  # beyond it, the oldest is dropped, and its machine code freed
_KEYWORDS = ("static_argnums", "static_argnames", "donate_argnums", "dynamic")

Runner = tuple[Callable[[Sequence[Any]], list[Any]], Callable[[list[Any]], Any]]  # to run, and to nest the outputs


class CacheInfo(NamedTuple):
    hits: int
    misses: int  # compilations


class _Compiled(NamedTuple):
    model: Model
    structure: trees.Structure


@dataclass
class _Signature:
    """What was compiled for one form of call and one list of input types."""

    described: Mapping[str, tuple[Any, str]]  # for the log: each argument's key and text
    deciding: set[int] = field(default_factory=set)  # the leaves whose values decide shapes
    variants: dict[Hashable, list[_Compiled]] = field(default_factory=dict)  # by those values


def _leaf_key(leaves: Sequence[Any]) -> tuple[Any, ...]:
    """A key of the leaves' shapes and dtypes. Anything that is not a plain array stands as its type."""
    key: tuple[Any, ...] = ()
    for x in leaves:
        if type(x) is ndarray:
            key += (x.shape, x.dtype)
        else:
            key += (type(x) if type(x) is not int or -(2**63) <= x < 2**63 else None,)
    return key


def _unshared(leaf: Any) -> Any:
    """A copy of a nested call's result, which is a new array just as that of any other call is."""
    return leaf.copy() if isinstance(leaf, Tensor) and leaf.is_array else leaf


class Jitted:
    """A function compiled by `ge.jit`."""

    def __init__(self, function: Callable[..., Any], parameters: Parameters, options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._parameters, self._options = function, parameters, options
        self._lock = locks.new()
        self._plugins_version = -1  # that of the passes and custom ops with which the cached models were compiled
        self.clear_cache()

    def clear_cache(self) -> None:
        """Forget every compilation, so that the arrays that the function closes over are captured again."""
        with self._lock:
            self._signatures: dict[Hashable, _Signature] = {}
            self._runners: dict[Hashable, Runner] = {}
            self._snapshots = SnapshotTable()
            self._hits = self._misses = 0

    def cache_info(self) -> CacheInfo:
        """`hits` counts the calls that compiled nothing, and `misses` the compilations."""
        return CacheInfo(self._hits, self._misses)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = not kwargs and current() is None and refresh_plugins() == self._plugins_version
        if is_plain and (runner := self._runners.get(_leaf_key(args))):
            self._hits += 1
            return runner[1](runner[0](args))
        return self._call(args, kwargs, is_method=False)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph that a call with these arguments records."""
        return self._trace_only(args, kwargs, is_method=False)

    def compile(self, /, *args: Any, **kwargs: Any) -> Model:
        """The model that a call with these arguments runs. Its inputs are named after the parameters."""
        return self._compile_only(args, kwargs, is_method=False)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return _Method(self) if instance is None else _Method(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"<ge.jit {self._parameters.function_name}>"

    def _drop_stale(self) -> None:
        """Load the plug-ins, and forget what was compiled with other passes or custom ops than there are now."""
        if (version := refresh_plugins()) != self._plugins_version:
            with self._lock:
                self._signatures, self._runners, self._plugins_version = {}, {}, version

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], is_method: bool) -> Any:
        if current() is not None:  # within another trace, it is traced along
            return trees.map_leaves(_unshared, self._function(*args, **kwargs))
        self._drop_stale()
        call = Call(self._parameters, args, kwargs, is_method)
        key = (call.form, _leaf_key(call.leaves))
        if runner := self._runners.get(key):
            self._hits += 1
            return runner[1](runner[0](call.leaves))
        with self._lock:
            misses = self._misses
            (model, structure), fixed, sizes = self._compiled(call)
            self._hits += misses == self._misses
            # A model whose inputs the options have changed checks them itself.
            run = model.run if self._options.changes_interface else model.new_launcher(sizes).run
            nest = operator.itemgetter(0) if structure.is_leaf() else structure.unflatten
            runner = (run, list if self._options.out_nodes else nest)
            if not fixed:
                remember(self._runners, key, runner, MAX_LAUNCHERS)
                is_flat = len(args) == len(call.leaves) and all(map(operator.is_, args, call.leaves))
                if is_flat and not kwargs and not call.static:
                    remember(self._runners, key[1], runner, MAX_LAUNCHERS)
        return runner[1](runner[0]([leaf for position, leaf in enumerate(call.leaves) if position not in fixed]))

    def _trace_only(self, args: Sequence[Any], kwargs: Mapping[str, Any], is_method: bool) -> Graph:
        call = Call(self._parameters, args, kwargs, is_method)
        with suspended(), self._lock:
            self._drop_stale()
            return self._traced(call, call.inputs(), set())[0]

    def _compile_only(self, args: Sequence[Any], kwargs: Mapping[str, Any], is_method: bool) -> Model:
        with suspended(), self._lock:
            self._drop_stale()
            return self._compiled(Call(self._parameters, args, kwargs, is_method))[0].model

    def _traced(self, call: Call, inputs: Sequence[Input], deciding: set[int]) -> tuple[Graph, trees.Structure]:
        """Trace the call, adding to `deciding` the leaves whose values turn out to be needed."""
        repeat = functools.partial(call.template(), self._function)
        static = {name: call.arguments[name] for name in call.static}
        while True:
            fixed = {position: copy.copy(call.leaves[position]) for position in deciding}
            tracer = Tracer(self._parameters.function_name, repeat, inputs, fixed, self._snapshots, static)
            try:
                return tracer.trace(_sizes(call, inputs))
            except InputsDecideShapes as needed:
                deciding |= needed.positions

    def _compiled(self, call: Call) -> tuple[_Compiled, set[int], Mapping[str, int]]:
        """What serves `call`, the leaves that are not its inputs, and the sizes to run it with."""
        inputs = call.inputs()
        sizes, key = _sizes(call, inputs), (call.form, inputs)
        signature = self._signatures.get(key) or _Signature(_describe(call, inputs))

        def values() -> Hashable:
            return tuple((position, static_key(call.leaves[position])) for position in sorted(signature.deciding))

        variants = signature.variants.get(values(), [])
        objection = None
        for compiled in variants:
            if self._options.changes_interface or (objection := compiled.model.guard_failure(sizes)) is None:
                return compiled, signature.deciding, sizes
        logging.configure()
        if self._signatures:
            reason = objection.cause if objection else self._explain(signature, inputs)
            log.info("recompiling %s: %s", self._parameters.function_name, reason)
        graph, structure = self._traced(call, inputs, signature.deciding)
        kept = (item for position, item in enumerate(inputs) if position not in signature.deciding)
        donated = [position for position, item in enumerate(kept) if item.is_donated]
        compiled = _Compiled(convert(graph, self._options, donated), structure)
        self._misses += 1
        remember(signature.variants, values(), [*variants, compiled], _MAX_SIGNATURES)
        if key not in self._signatures:
            if len(self._signatures) >= _MAX_SIGNATURES:
                self._runners.clear()  # some of them hold the code that is about to be dropped
            remember(self._signatures, key, signature, _MAX_SIGNATURES)
        return compiled, signature.deciding, sizes

    def _explain(self, new: _Signature, inputs: Sequence[Input]) -> str:
        if new.variants:
            return f"the value of argument {', '.join(inputs[k].name for k in sorted(new.deciding))} decides a shape"
        nearest = min((list(_differences(old, new)) for old in reversed(self._signatures.values())), key=len)
        return "; ".join(nearest) or "the arguments are nested differently"


def _sizes(call: Call, inputs: Sequence[Input]) -> dict[str, int]:
    return bind_sizes([(item.name, item.type) for item in inputs], [np.shape(leaf) for leaf in call.leaves])


def _describe(call: Call, inputs: Iterable[Input]) -> dict[str, tuple[Any, str]]:
    static = {name: (key, reprlib.repr(call.arguments[name])) for name, key in call.static.items()}
    return static | {item.name: (item, str(item)) for item in inputs}


def _differences(old: _Signature, new: _Signature) -> Iterator[str]:
    absent = (None, "absent")
    for name in {**old.described, **new.described}:
        (old_key, before), (new_key, after) = (side.described.get(name, absent) for side in (old, new))
        if old_key != new_key:
            yield f"argument {name} " + (f"was {before} and is {after}" if before != after else "has changed")


class _Method:
    """A jitted function as an attribute of a class, or bound to an instance. The instance is a static argument."""

    def __init__(self, jitted: Jitted, *instance: object) -> None:
        self._jitted, self._instance = jitted, instance
        self.__wrapped__ = types.MethodType(jitted._function, *instance) if instance else jitted._function
        self.__name__, self.__doc__ = jitted._parameters.function_name, jitted.__doc__
        self.cache_info, self.clear_cache = jitted.cache_info, jitted.clear_cache

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted._call(self._instance + args, kwargs, is_method=True)

    def trace(self, /, *args: Any, **kwargs: Any) -> Graph:
        return self._jitted._trace_only(self._instance + args, kwargs, is_method=True)

    def compile(self, /, *args: Any, **kwargs: Any) -> Model:
        return self._jitted._compile_only(self._instance + args, kwargs, is_method=True)


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    **options: Any,
) -> Any:
    """Compile `fn`, a function of arrays, when it is first called with each set of shapes and dtypes.

    Static arguments are passed as they are, and each value compiles anew. Donated arrays may be overwritten.
    `dynamic={"x": {0: "batch"}}` makes axes symbolic, so that one compilation serves every size. `options` are
    those of `ge.compile`. Without `fn`, the result is a decorator.
    """
    parsed = Options.parse(options, also_known=_KEYWORDS)

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise ArgumentError(f"ge.jit takes a function, not a {type(function).__name__}", "Give options by keyword.")
        return Jitted(function, Parameters(function, static_argnums, static_argnames, donate_argnums, dynamic), parsed)

    return decorate if fn is None else decorate(fn)
