"""The rewrite engine, the built-in passes, and what users write their own passes with."""

from ge.passes.bases import (
    DecomposePass,
    FusionBasePass,
    MatchResult,
    Pattern,
    PatternFusionPass,
    PatternMatcherConfigBuilder,
    pattern,
)
from ge.passes.editor import GraphEditor
from ge.passes.registry import PassStage, register_fusion_pass, unregister_fusion_pass

__all__ = [
    "DecomposePass",
    "FusionBasePass",
    "GraphEditor",
    "MatchResult",
    "PassStage",
    "Pattern",
    "PatternFusionPass",
    "PatternMatcherConfigBuilder",
    "pattern",
    "register_fusion_pass",
    "unregister_fusion_pass",
]
