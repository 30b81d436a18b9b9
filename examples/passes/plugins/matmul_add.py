"""Fuses a matrix product and an addition into GEMM. Its patterns and its replacement are made with `GraphBuilder`.

It checks nothing itself. A transposed product does not match, and the engine declines operands that GEMM cannot take.
"""

from collections.abc import Callable
from typing import Any

from ge import Graph
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.passes import MatchResult, PassStage, Pattern, PatternFusionPass, register_fusion_pass


def product_plus_addend(product: Callable[..., Any]) -> Pattern:
    builder = GraphBuilder(f"{product.__name__}_add")
    a, b, c = (builder.create_input(index) for index in range(3))
    return Pattern(builder.build([es.Add(product(a, b), c)]))


@register_fusion_pass(name="MatMulAddFusionPass", stage=PassStage.BEFORE_INFER_SHAPE)
class MatMulAddFusionPass(PatternFusionPass):
    def patterns(self) -> list[Pattern]:
        print("Define pattern for MatMulAddFusionPass")
        return [product_plus_addend(es.MatMul), product_plus_addend(es.BatchMatMulV2)]

    def meet_requirements(self, match: MatchResult) -> bool:
        print("Define MeetRequirements for MatMulAddFusionPass")
        print(f"[MatMulAddFusionPass] matched={match.pattern_name} captured={match.captured}")
        return True

    def replacement(self, inputs: Any) -> Graph:
        print("Define replacement for MatMulAddFusionPass")
        builder = GraphBuilder("gemm")
        a, b, c = (builder.create_input(index) for index in range(3))
        return builder.build([es.GEMM(a, b, c, alpha=1, beta=1)])
