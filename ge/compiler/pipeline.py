"""The passes, in order. To add one, write a function from a graph to a graph in `ge.passes`, and give it an entry."""

from __future__ import annotations

from ge.codegen.cube import fast_tile
from ge.compiler.driver import Context, Pass
from ge.compiler.dumps import EVERY_STAGE, Stage
from ge.device import host
from ge.ops.core import custom
from ge.passes.host import (
    attention,
    convolutions,
    grouped_products,
    integer_products,
    reductions,
    requantization,
    routines,
    unrolling,
    unused_rows,
    zero_points,
)
from ge.passes.interface import adapting
from ge.passes.precision import narrowing, quantization
from ge.passes.simplify import batch_norm, builtin, complex_parts, folding, subgraphs, tied_weights
from ge.passes.user.registry import PassStage

_INTEGERS = "IntegerProductPass"


def _has_late_user_passes(context: Context) -> bool:
    return context.user_passes.has(PassStage.AFTER_INFER_SHAPE)


# From the GE ops that were traced or imported to those that a model keeps, a file stores and an estimate prices.
OVER_GE_OPS = (
    Pass(
        "EarlyUserPasses",
        lambda graph, c: c.user_passes.run(PassStage.BEFORE_INFER_SHAPE, graph),
        changes_interface=True,
        dump=Stage("RunCustomPassBeforeInferShape"),
    ),
    Pass("AdaptInterface", lambda graph, c: adapting.apply(graph, c.user_passes.settled), changes_interface=True),
    Pass("FoldOps", lambda graph, _: folding.fold_ops(graph), when=_has_late_user_passes),
    Pass(
        "LateUserPasses",
        lambda graph, c: c.user_passes.run(PassStage.AFTER_INFER_SHAPE, graph),
        when=_has_late_user_passes,
        changes_interface=True,
        dump=Stage("RunCustomPassAfterInferShape"),
    ),
    Pass("ConvBatchnormFusionPass", lambda graph, _: batch_norm.fold_batch_norms(graph), has_switch=True),
    Pass("TieWeights", lambda graph, _: tied_weights.apply(graph)),
    Pass("Narrow", lambda graph, c: narrowing.apply(graph, c.options, c.original)),
    Pass("QuantizeWeights", lambda graph, c: quantization.apply(graph, c.options)),
)

# From those GE ops to the primitives that are fused. They run again when a file is compiled on another machine.
FOR_THE_HOST = (
    Pass("InlineCustomOps", lambda graph, _: custom.expanded(graph)),
    Pass(
        "MultiplyGroups", lambda graph, c: grouped_products.apply(graph, c.options.disabled_passes.enables(_INTEGERS))
    ),
    Pass(
        "Lower",
        lambda graph, c: convolutions.lower(graph, c.options.disabled_passes, host.target()),
        dump=Stage("AfterLowering", EVERY_STAGE),
    ),
    Pass("ViewInPlace", lambda graph, _: routines.view_in_place(graph)),
    Pass("SplitComplex", lambda graph, _: complex_parts.split(graph), changes_interface=True),
    Pass(_INTEGERS, lambda graph, _: integer_products.apply(graph), has_switch=True),
    Pass("MultiplyBytes", lambda graph, _: zero_points.apply(graph, host.target())),
    Pass("Simplify", lambda graph, _: builtin.simplify(graph)),
    Pass("UnrollProducts", lambda graph, _: unrolling.apply(graph)),
    Pass("RequantizationPass", lambda graph, _: requantization.apply(graph), has_switch=True),
    Pass("SinkIntoBranches", lambda graph, _: subgraphs.sink_into_branches(graph)),
    Pass("UnusedRowsPass", lambda graph, _: unused_rows.apply(graph), has_switch=True),
    Pass("AttentionFusionPass", lambda graph, _: attention.apply(graph), has_switch=True),
    Pass("ShapeReductions", lambda graph, _: reductions.prepare(graph)),
)

# The built-in names that a switch file can turn off. The forms of a convolution are chosen within "Lower", and that of
# a product as its kernel is made.
SWITCHES = (
    *(item.name for item in (*OVER_GE_OPS, *FOR_THE_HOST) if item.has_switch),
    *convolutions.FORMS,
    fast_tile.SWITCH,
)
