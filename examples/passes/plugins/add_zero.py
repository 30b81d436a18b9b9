"""Removes `x + 0`. The pattern's constant matches any `Const`, and `meet_requirements` reads its value."""

from typing import Any

from ge import DataType
from ge.passes import MatchResult, PassStage, PatternFusionPass, pattern, register_fusion_pass

DATA_TYPES = {item.dtype: item for item in DataType}
SUPPORTED = (DataType.DT_FLOAT, DataType.DT_DOUBLE, DataType.DT_INT32)


@register_fusion_pass(name="PythonAddZeroPass", stage=PassStage.BEFORE_INFER_SHAPE)
class PythonAddZeroPass(PatternFusionPass):
    @pattern
    def add_zero(self, inputs: Any) -> Any:
        print("Define pattern for PythonAddZeroPass")
        return inputs[0] + 0

    def meet_requirements(self, match: MatchResult) -> bool:
        print("Define MeetRequirements for PythonAddZeroPass")
        value = next(node for node in match.nodes if node.type == "Const").get_attr("value")
        data_type, is_zero = DATA_TYPES[value.dtype], not value.any()
        print(
            f"[PythonAddZeroPass] matched={match.pattern_name} captured={match.captured[0]} "
            f"const_dtype={data_type} zero={is_zero}"
        )
        return is_zero and data_type in SUPPORTED

    def replacement(self, inputs: Any) -> Any:
        print("Define replacement for PythonAddZeroPass")
        return inputs[0]
