"""Calls, branches and loops. An attribute that names a function is a Python function from inputs to a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.branching import branch, only_tensors, rolled_or_inlined
from ge.frontends.tensorflow.ops.lists import Reserved
from ge.frontends.tensorflow.registry import translates
from ge.graph import dims, dtypes
from ge.ops.core import Tensor, active
from ge.ops.library.basics import filled, known_numbers
from ge.ops.library.sizes import number

Function = Callable[..., Sequence[Any]]


# Whatever uses one of a Switch's outputs is translated only within the branch that the output stands for.
@translates("RefSwitch", "Switch", takes_text=True)
def switch(x: Any, selector: Tensor) -> tuple[Any, ...]:
    return x, x


@translates("_SwitchN", takes_text=True)
def switch_n(x: Any, selector: Tensor, *, num_outs: int) -> tuple[Any, ...]:
    return (x,) * num_outs


@translates("PartitionedCall", "StatefulPartitionedCall", takes_text=True)
def call(*inputs: Any, f: Function) -> Sequence[Any]:
    return f(*inputs)


@translates("If", "StatelessIf", takes_text=True)
def if_(condition: Tensor, *inputs: Any, then_branch: Function, else_branch: Function) -> Sequence[Any]:
    holds = es.NotEqual(condition.size, np.int64(0)) if condition.ndim else condition
    return branch(holds, partial(then_branch, *inputs), partial(else_branch, *inputs))


@translates("Case", "StatelessCase", takes_text=True)
def case(index: Tensor, *inputs: Any, branches: Sequence[Function]) -> Sequence[Any]:
    if index.dtype == dtypes.BOOL:  # the selector of a Switch
        return if_(index, *inputs, then_branch=branches[1], else_branch=branches[0])

    def rolled() -> Sequence[Tensor]:
        return es.Case(index, [], branches=[lambda f=f: only_tensors(f(*inputs)) for f in branches])

    def inlined() -> Sequence[Any]:
        return branches[chosen if 0 <= (chosen := number(index)) < len(branches) else -1](*inputs)

    return rolled_or_inlined(rolled, inlined) if known_numbers(index) is None else inlined()


@translates("While", "StatelessWhile", takes_text=True)
def while_(*inputs: Any, cond: Function, body: Function) -> Sequence[Any]:
    """A loop. What its body only passes on stays outside, so that a weight or an axis is still a constant."""
    carried: dict[int, Tensor] = {}  # initial values, by position

    def merged(state: Sequence[Tensor]) -> list[Any]:
        changed = dict(zip(carried, state, strict=True))
        return [changed.get(k, x) for k, x in enumerate(inputs)]

    def advance(*state: Tensor) -> list[Tensor]:
        results = body(*merged(state))
        return [results[k] for k in carried]

    def newly_changed() -> dict[int, Tensor]:
        """The further variables that change in a trial of the body, where those not yet carried are as at first."""
        assumed = dict(active().root.guards)
        with active().child() as trial:
            results = body(*merged([Tensor(trial, trial.add_input("state", x.value.type)) for x in carried.values()]))
        active().root.guards = assumed
        pairs = enumerate(zip(inputs, results, strict=True))
        return {k: _initial(old, new) for k, (old, new) in pairs if new is not old and k not in carried}

    while changed := newly_changed():
        carried |= changed
    return merged(es.While(list(carried.values()), cond=lambda *state: cond(*merged(state)), body=advance))


def _initial(old: Tensor | Reserved, new: Tensor) -> Tensor:
    if isinstance(old, Reserved):
        return filled(new.dims, 0, new.dtype)
    if any(b != a and dims.is_nonnegative(b - a) for a, b in zip(old.dims, new.dims, strict=False)):
        raise UnsupportedError("a variable that grows is not supported")
    return old
