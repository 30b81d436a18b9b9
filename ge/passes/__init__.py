"""The rewrite engine, the built-in passes, and what users write their own passes with."""

from ge.passes.user.bases import (
    DecomposePass,
    FusionBasePass,
    MatchResult,
    Pattern,
    PatternFusionPass,
    PatternMatcherConfigBuilder,
    pattern,
)
from ge.passes.user.editor import GraphEditor
from ge.passes.user.registry import PassStage, register_fusion_pass, unregister_fusion_pass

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
