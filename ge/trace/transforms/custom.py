"""`stop_gradient`, `checkpoint` and `custom_vjp`. Outside a trace, each leaves its function or its value as it is."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ge.errors import ArgumentError, TraceError
from ge.es_api import es_all as es
from ge.ops.core import Tensor, current
from ge.ops.transforms.steps import picked, placed, positions_of
from ge.trace import trees
from ge.trace.state.recording import Recording, stand_in
from ge.trace.state.scalars import Number
from ge.trace.state.tape import Ref
from ge.trace.transforms.derivatives import matching
from ge.trace.transforms.functions import Leaves, Transformed, argument_names, resembling
from ge.trace.transforms.outlining import Outliner, callee


def _is_traced(x: Any) -> bool:
    return isinstance(x, Tensor) and type(x) is not Number


def stop_gradient(x: Any) -> Any:
    """`x`, which may be nested, and which a derivative takes for a constant."""

    def stopped(leaf: Any) -> Any:
        return resembling(es.StopGradient(Tensor(leaf.scope, leaf.value)), leaf, True) if _is_traced(leaf) else leaf

    return trees.map_leaves(stopped, x)


class _Plain(Transformed):
    """A transformed function that is its own function, where nothing is traced."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs) if current() is None else super().__call__(*args, **kwargs)


def _checkpoint(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not current().root.transformations:  # type: ignore[union-attr]
        return callee(function)(*args, **kwargs)
    leaves, structure = trees.flatten((args, kwargs))
    traced, outliner = positions_of(map(_is_traced, leaves)), Outliner("checkpoint")
    inputs = [Tensor(x.scope, x.value) for x in picked(leaves, traced)]
    own_args, own_kwargs = structure.unflatten(placed(map(outliner.argument, picked(leaves, traced)), traced, leaves))
    with outliner.tracing():
        results = Leaves.of(callee(function)(*own_args, **own_kwargs), "the result")
    outline = outliner.finish(results.tensors)
    return results.with_values(outline.own(es.Checkpoint([*inputs, *outline.captured], body=outline.graph)), True)


def checkpoint(fun: Callable[..., Any]) -> Any:
    """`fun`, whose gradient computes its inner values again rather than keep them. That trades time for memory."""
    return _Plain(_checkpoint, fun)


class custom_vjp:
    """A function with a derivative of its own, which `defvjp` gives. The arguments at `nondiff_argnums` have none."""

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        self.fun, self.nondiff_argnums = fun, tuple(nondiff_argnums)
        self.__wrapped__ = fun
        self.fwd: Any = None
        self.bwd: Any = None
        self._within_fwd: list[Any] = []  # the arguments and the results of the calls whose `fwd` is being traced
        self.__name__, self.__doc__ = getattr(fun, "__name__", "a function"), getattr(fun, "__doc__", None)

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives (result, residuals), and `bwd(*nondiff_args, residuals, cotangent)` the cotangents."""
        self.fwd, self.bwd = fwd, bwd

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope is None:
            return self.fun(*args, **kwargs)
        if self.fwd is None and scope.root.transformations:
            raise ArgumentError(f"{self.__name__} has no derivative yet", "Call its defvjp.")
        if kwargs:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise ArgumentError(f"{self.__name__} has a custom derivative, and so takes no keyword-only arguments")
            args = bound.args
        if self.fwd is None or self._within_fwd:
            return self._again(args)
        return self._traced(args)

    def _again(self, args: tuple[Any, ...]) -> Any:
        """A call from its own `fwd`. That has the results already, if the arguments are the same."""
        values = [x.value if isinstance(x, Tensor) else id(x) for x in trees.flatten(args)[0]]
        if self._within_fwd and values == self._within_fwd[-1][0]:
            return self._within_fwd[-1][1]()
        return callee(self.fun)(*args)

    def _traced(self, args: tuple[Any, ...]) -> Any:
        fixed = [k % len(args) for k in self.nondiff_argnums]
        numbers = [k for k in range(len(args)) if k not in fixed]
        given = Leaves.of(tuple(picked(args, numbers)), picked(argument_names(self.fun, len(args)), numbers))
        inputs = [resembling(x, x, True) for x in given.tensors]

        def arguments(outliner: Outliner) -> list[Any]:
            return placed(given.structure.unflatten(map(outliner.argument, inputs)), numbers, args)

        forward = Outliner("custom_vjp")
        own = arguments(forward)
        with forward.tracing():
            results = Leaves.of(callee(self.fun)(*own), "the result")
        backward = Outliner("custom_vjp")
        own = arguments(backward)
        outputs, cotangents = (list(map(backward.argument, results.tensors)) for _ in range(2))
        values = [x.value if isinstance(x, Tensor) else id(x) for x in trees.flatten(own)[0]]
        self._within_fwd.append((values, functools.partial(results.with_values, outputs, True)))
        try:
            with backward.tracing():
                pair = callee(self.fwd)(*own)
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise TraceError(
                        f"the fwd of {self.__name__} does not return a pair", "Return (result, residuals)."
                    )
                found = callee(self.bwd)(*picked(args, fixed), pair[1], results.with_values(cotangents))
        finally:
            self._within_fwd.pop()
        if not isinstance(found, tuple | list) or len(found) != len(numbers):
            cause = f"the bwd of {self.__name__} does not return a tuple of {len(numbers)}"
            raise TraceError(cause, "Return a cotangent, or None, for each argument.")
        models = given.structure.unflatten([None] * len(inputs))
        whole = tuple(model if x is None else x for x, model in zip(found, models, strict=True))
        types = [x.value.type for x in inputs]
        bwd = backward.finish(matching(whole, given.structure, types, f"the cotangent from {self.__name__}"))
        body = forward.finish(results.tensors)
        plain = [Tensor(x.scope, x.value) for x in inputs]
        return results.with_values(es.CustomGradient(plain, body=body, backward=bwd), True)


@stand_in.register(custom_vjp)
def _custom_vjp(real: custom_vjp, recording: Recording, ref: Ref) -> Any:
    tape = recording.tape
    tape.guard("type({0}) is {1} and {0}.nondiff_argnums == {2}", ref, custom_vjp, real.nondiff_argnums)
    copy = recording.register(ref, custom_vjp(real.fun, real.nondiff_argnums))  # first, since its fwd may name it
    copy.fun, copy.fwd, copy.bwd = (
        recording.load(tape.compute(f"{{}}.{name}", ref, path=ref.part(name))) for name in ("fun", "fwd", "bwd")
    )
    return copy
