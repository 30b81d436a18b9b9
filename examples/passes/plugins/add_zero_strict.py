"""Removes `x + 0.0` by strict constant matching: only a float32 +0.0 fits, so the pass need not read the value."""

from typing import Any

from ge.passes import (
    MatchResult,
    PassStage,
    PatternFusionPass,
    PatternMatcherConfigBuilder,
    pattern,
    register_fusion_pass,
)


@register_fusion_pass(name="PythonAddZeroConstValueMatchPass", stage=PassStage.BEFORE_INFER_SHAPE)
class PythonAddZeroConstValueMatchPass(PatternFusionPass):
    def __init__(self) -> None:
        super().__init__(PatternMatcherConfigBuilder().enable_const_value_match().build())

    @pattern
    def add_zero(self, inputs: Any) -> Any:
        print("Define pattern for PythonAddZeroConstValueMatchPass")
        return inputs[0] + 0.0

    def meet_requirements(self, match: MatchResult) -> bool:
        print("Define MeetRequirements for PythonAddZeroConstValueMatchPass")
        print(f"[PythonAddZeroConstValueMatchPass] matched={match.pattern_name} captured={match.captured[0]}")
        return True

    def replacement(self, inputs: Any) -> Any:
        print("Define replacement for PythonAddZeroConstValueMatchPass")
        return inputs[0]
