"""`torch.cond` and `torch.while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast
from ge.frontends.torch.registry import Call, translates
from ge.graph import dtypes
from ge.ops.core import Tensor


@translates("higher_order.cond")
def cond(call: Call, flag: Any, then: Callable[..., Any], otherwise: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    branches = {"then_branch": lambda: then(*inputs), "else_branch": lambda: otherwise(*inputs)}
    return es.If(cast(flag, dtypes.BOOL), [], **branches)


@translates("higher_order.while_loop")
def while_loop(
    call: Call, holds: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any], others: Sequence[Any]
) -> Any:
    if not all(isinstance(x, Tensor) for x in carried):
        raise UnsupportedError("it carries a Python number")
    count = len(carried)
    results = es.While(
        list(carried), cond=lambda *x: holds(*x[:count], *others), body=lambda *x: body(*x[:count], *others)
    )
    return results[:count]
