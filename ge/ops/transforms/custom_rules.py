"""The derivatives of the ops that change what a derivative is, or how it is computed."""

from __future__ import annotations

from ge.errors import UnsupportedError
from ge.graph.dtypes import I64
from ge.ops.arrays.graph_ops import StopGradient
from ge.ops.core import Tensor, as_tensor
from ge.ops.flow.control import as_function, case, results_of
from ge.ops.transforms.custom import Checkpoint, CustomGradient, require_like
from ge.ops.transforms.derivatives import FLAT, pulls, vjp
from ge.ops.transforms.steps import (
    KEPT,
    KEPT_ELEMENTWISE,
    Sparse,
    Step,
    dense,
    draws,
    picked,
    placed,
    positions_of,
    restricted,
)

for _ops in (FLAT, KEPT, KEPT_ELEMENTWISE):
    _ops.add(StopGradient)


@pulls(CustomGradient)
def _pull_custom(step: Step, cotangents: Sparse) -> Sparse:
    found = results_of(
        as_function(step.attrs["backward"])(*step.inputs, *step.outputs, *dense(cotangents, step.outputs))
    )
    if any(step.is_active[len(found) :]):
        cause = f"the custom gradient at {step.node.source} leaves out a value that is differentiated"
        raise UnsupportedError(cause, "Pass that as an argument, rather than close over it.")
    require_like(found, step.inputs, "cotangent")
    return [*found, *[None] * (len(step.inputs) - len(found))]


@pulls(Checkpoint)
def _pull_checkpoint(step: Step, cotangents: Sparse) -> Sparse:
    if draws(step.node):
        raise UnsupportedError(f"the checkpoint at {step.node.source} draws in a loop", "Draw before the loop.")
    sources, targets = positions_of(step.is_active), positions_of(x is not None for x in cotangents)
    xs, function = picked(step.inputs, sources), restricted(as_function(step.attrs["body"]), step.inputs, sources)

    def again() -> list[Tensor]:
        return dense(vjp(lambda *some: picked(function(*some), targets), xs)[1](picked(cotangents, targets)), xs)

    # As a branch, so that the compiler neither merges it with the first time, nor runs it any sooner.
    return placed(case(as_tensor(0, I64), [], branches=(again,)), sources, [None] * len(step.inputs))
