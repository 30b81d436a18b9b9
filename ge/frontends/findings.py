"""Everything in a model that ge cannot import, gathered so that one error lists it all."""

from __future__ import annotations

from ge.errors import UnsupportedError
from ge.support import plugins

EXPORT_AGAIN = "Export the model again."  # the remedy for a malformed model


class Findings:
    binding = 'name="{}"'  # how a custom op is declared to stand for an op type

    def __init__(self) -> None:
        self.places: dict[tuple[str, str], dict[str, None]] = {}
        self.nodes: dict[str, dict[str, None]] = {}
        self.count = 0

    def __bool__(self) -> bool:
        return bool(self.places)

    def add(self, what: str, reason: str, place: str) -> None:
        self.count += 1
        self.places.setdefault((what, reason), {})[place] = None

    def add_op(self, op: str, reason: str, node: str) -> None:
        self.add(op, reason, f"node {node}")
        self.nodes.setdefault(op, {})[node] = None


class UnsupportedOpsError(UnsupportedError):
    """`ops` lists the op types that cannot be imported, and `nodes` gives the names of the nodes of each."""

    def __init__(self, model: str, findings: Findings) -> None:
        lines = [
            f"\n  {what}: {reason} ({next(iter(names))}{f' and {len(names) - 1} more' if len(names) > 1 else ''})"
            for (what, reason), names in findings.places.items()
        ]
        hint = ""
        if findings.nodes:
            binding = findings.binding.format(next(iter(findings.nodes)))
            hint = f" To supply an op, declare it with ge.custom_op or ge.custom_kernel and {binding}, "
            hint += f"in a file that {plugins.VARIABLE} names."
        super().__init__(
            f"{model} uses what ge does not support:{''.join(lines)}",
            f"Export the model without these, or cut it short with out_nodes.{hint}",
        )
        self.nodes = {op: list(names) for op, names in findings.nodes.items()}
        self.ops = list(self.nodes)
