"""How a case is compiled and run. None of it may change the result beyond the case's bounds."""

import contextlib
import os
import random
from dataclasses import dataclass, field
from unittest import mock

import ge
from ge.compiler.pipeline import SWITCHES
from ge.device import host
from ge.device.runtime import pool

_TARGETS = ["native"] * 4 + ["avx2"] * 2 + ["sse4", "avx512", "avxvnni"]


@dataclass
class Settings:
    options: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    passes_off: list = field(default_factory=list)
    loading: dict | None = None  # the options of `ge.load`, if the model goes through a file
    threads: int = 1

    @classmethod
    def draw(cls, seed):
        draws = random.Random(f"settings {seed}")
        flags = ["enable_single_stream", "disable_reuse_memory", "external_weight"]
        variables = {
            "GE_CPU_TARGET": _if_usable(draws.choice(_TARGETS)),
            "GE_GUARD_PAGES": draws.choice(["", "", "after", "after", "before"]),
            "GE_DEBUG_MEMORY": draws.choice(["", "", "", str(seed + 1)]),
        }
        return cls(
            {flag: True for flag in flags if draws.random() < 0.2},
            {name: value for name, value in variables.items() if value},
            [name for name in SWITCHES if draws.random() < 0.2],
            draws.choice([*[None] * 6, {}, {"trust_code": False}]),
            draws.choice([1, 2, 2, 3, 5]),
        )

    @contextlib.contextmanager
    def applied(self, folder):
        """Gives the options to compile with."""
        switches = folder / "switches.cfg"
        switches.write_text("".join(f"{name}:off\n" for name in self.passes_off))
        with mock.patch.dict(os.environ, self.variables), mock.patch.object(pool.shared, "_default", self.threads):
            yield self.options | ({"fusion_switch_file": str(switches)} if self.passes_off else {})

    def reloaded(self, model, folder):
        model.save(folder / "case.om")
        return ge.load(folder / "case.om", **self.loading)


def _if_usable(name):
    return name if name in host.TARGETS and host.TARGETS[name].features <= host.shared.native.features else "native"
