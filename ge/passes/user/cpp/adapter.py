"""The passes of a library, as Python classes."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from ge.errors import ArgumentError
from ge.graph import Graph
from ge.passes.user.bases import MatchResult, PatternFusionPass, PatternMatcherConfig
from ge.passes.user.cpp.functions import expect, fields
from ge.passes.user.cpp.table import Library
from ge.passes.user.editor import Tally
from ge.passes.user.registry import PassStage, Registration
from ge.support import plugins
from ge.support.log import log


class _CppPass(PatternFusionPass):
    _library: ClassVar[Library]
    _index: ClassVar[int]  # among the library's passes

    def _apply(self, graph: Graph, tally: Tally) -> Graph:
        created = self._library.call("create", self._index)
        self._address, matches_const_values = fields(created, [int, bool], "the result of create")
        self._config = PatternMatcherConfig(matches_const_values)
        try:
            return super()._apply(graph, tally)
        finally:
            self._library.call("destroy", self._address)

    def patterns(self) -> Any:
        return self._library.call("Patterns", self._address)

    def replacement(self, inputs: Any, match: MatchResult) -> Graph | None:
        return expect(self._library.call("Replacement", self._address, match), Graph | None, "a replacement")


class _JudgingCppPass(_CppPass):
    def meet_requirements(self, match: MatchResult) -> bool:
        return expect(self._library.call("MeetRequirements", self._address, match), bool, "a verdict")


@functools.cache  # a library cannot safely be unloaded, so each build is loaded once
def passes_of(path: str, contents: bytes) -> list[Registration]:
    """The passes of the library at `path`, in the order of their registration."""
    log.info("loading the library %s", path)
    passes = []
    with plugins.blamed(f"the library {path}"):
        library = Library(contents)
        for index, row in enumerate(expect(library.call("passes"), list, "the list of passes")):
            name, stage, has_requirements = fields(row, [str, int, bool], "a pass's registration")
            if not (name.strip() and name.isprintable()) or stage not in [item.value for item in PassStage]:
                raise ArgumentError(f"a pass cannot have the name {name!r:.80} and the stage {stage}")
            base = _JudgingCppPass if has_requirements else _CppPass
            cls = type(name, (base,), {"_library": library, "_index": index})
            passes.append(Registration(cls, name, PassStage(stage), path))
    if not passes:
        log.warning("the library %s yields no pass: register one with GE_REGISTER_FUSION_PASS", path)
    return passes
