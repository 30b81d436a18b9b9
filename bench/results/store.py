"""Measurements, and the JSON file that holds them."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.suite.machine import Limits
from ge.device import host

PEER_PACKAGES = ("numpy", "jax", "torch", "onnxruntime", "openvino")

Figures = dict[str, dict[str, float]]  # by workload and engine


@dataclass
class Results:
    machine: dict[str, Any] = field(default_factory=dict)
    seconds: Figures = field(default_factory=dict)  # medians
    errors: Figures = field(default_factory=dict)  # relative RMS

    @staticmethod
    def read(path: Path) -> Results:
        """The results in a file, which are empty if there is no such file yet."""
        try:
            return Results(**json.loads(path.read_bytes())) if path.exists() else Results()
        except (OSError, ValueError, TypeError) as error:
            sys.exit(f"error: {path} does not hold results of python -m bench: {error}")

    def write(self, path: Path) -> None:
        partial = path.with_name(f"{path.name}.partial")
        try:
            partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
            partial.replace(path)
        except OSError as error:
            sys.exit(f"error: cannot write {path}: {error.strerror}")

    def merged(self, later: Results) -> Results:
        """These results with newer ones. A row is replaced whole, so that every ratio comes from one run."""
        machine = self.machine | later.machine
        if self.machine and later.machine:
            if any(self.machine[key] != later.machine[key] for key in ("cpu", "threads")):
                print("warning: merging results of different processors or thread counts", file=sys.stderr)
            else:
                machine |= {key: max(self.machine[key], later.machine[key]) for key in Limits._fields}
        return Results(machine, self.seconds | later.seconds, self.errors | later.errors)

    def speed_up(self, name: str, *peers: str, own: str = "ge") -> float | None:
        """The time of the fastest of `peers` over ge's, if all were measured."""
        row = self.seconds.get(name, {})
        return min(row[peer] for peer in peers) / row[own] if {own, *peers} <= row.keys() else None


def describe_machine(limits: Limits) -> dict[str, Any]:
    target = host.target()
    versions = {name: found.version for name in PEER_PACKAGES for found in metadata.distributions(name=name)}
    facts = {"cpu": target.cpu, "vector_bits": 8 * target.vector_bytes, "threads": host.thread_count()}
    return facts | limits._asdict() | {"versions": versions}
