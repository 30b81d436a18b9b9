"""Checks of Python's arithmetic, moved to after a loop. One inside keeps a tiny loop from becoming a single task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph.dtypes import I64
from ge.graph.ir import Node
from ge.ops.assertions import asserts, require
from ge.ops.promotion import convert
from ge.ops.python_numbers import Check, collecting_checks
from ge.ops.registry import op_of
from ge.ops.scope import active
from ge.ops.tensor import Tensor
from ge.trace.unused import finished


class TraceAgain(Exception):
    """A loop or a branch has turned out to hold more than was thought, and that has been noted."""


def _needs_right_numbers(node: Node) -> bool:
    """Whether the result of a failed check could make `node` raise some other error, or run for ever."""
    takes_index = node.type != "Data" and any(spec.kind == "Index" for spec in op_of(node).inputs)
    return takes_index or asserts(node) or any(node.subgraphs()) or node.definition is not None


class LoopChecks:
    """If the body has checks, the loop's state starts with the number of the first that failed, or 0."""

    def __init__(self) -> None:
        self._stay_inside = False
        self._in_body: list[Check] = []
        self.are_in_condition = False  # then the caller must trace the condition once more, after the loop

    def initial(self) -> list[Tensor]:
        return [convert(0, I64)] if self._in_body else []

    def _split(self, carried: Sequence[Tensor]) -> tuple[Sequence[Any], Sequence[Tensor]]:
        count = int(bool(self._in_body))
        return carried[:count], carried[count:]

    def _collected(self, function: Callable[..., Any], state: Sequence[Tensor]) -> tuple[Any, list[Check]]:
        if self._stay_inside:
            return function(state), []
        with collecting_checks() as checks:
            results = function(state)
        if checks and any(map(_needs_right_numbers, active().nodes)):
            self._stay_inside, self._in_body = True, []
            raise TraceAgain
        return results, checks

    def condition(self, function: Callable[[Sequence[Tensor]], Tensor]) -> Callable[..., list[Tensor]]:
        def holds(*carried: Tensor) -> list[Tensor]:
            failures, state = self._split(carried)
            goes_on, checks = self._collected(function, state)
            self.are_in_condition = bool(checks)
            others = [*(failure == 0 for failure in failures), *(check.holds for check in checks)]
            return finished([reduce(np.logical_and, others, goes_on)])

        return holds

    def body(self, function: Callable[[Sequence[Tensor]], list[Tensor]]) -> Callable[..., list[Tensor]]:
        def advance(*carried: Tensor) -> list[Tensor]:
            failures, state = self._split(carried)
            results, self._in_body = self._collected(function, state)
            if bool(self._in_body) != bool(failures):
                raise TraceAgain
            first: Any = 0
            for number, check in reversed(list(enumerate(self._in_body, 1))):
                first = es.SelectV2(check.holds, first, convert(number, I64))
            return finished([*(es.SelectV2(failure == 0, first, failure) for failure in failures), *results])

        return advance

    def enforced(self, results: Sequence[Tensor]) -> Sequence[Tensor]:
        """The user's part of the loop's results, once the run has raised for any check that failed."""
        failures, state = self._split(results)
        for number, check in enumerate(self._in_body, 1):
            require(failures[0] != number, check.error, f"{check.message} (in the loop's body, at {check.source})")
        return state
