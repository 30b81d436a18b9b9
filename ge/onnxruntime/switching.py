"""Making `import onnxruntime` give `ge.onnxruntime`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

NAME = "onnxruntime"
VERSION = "1.32.0"  # of the ONNX Runtime whose interface this follows

_STAND_IN = str(Path(__file__).with_name("stand_in"))


class _Distribution(metadata.Distribution):
    """Answers packages that ask whether ONNX Runtime is installed before they import it. It is its own finder."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: {NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(_STAND_IN, path)

    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: metadata.DistributionFinder.Context) -> Iterator[metadata.Distribution]:
        if context.name == NAME:
            yield self


def install() -> None:
    """From now on, `import onnxruntime` gives `ge.onnxruntime`: here, and in the workers of `multiprocessing`."""
    ours, before = sys.modules[__package__], sys.modules.get(NAME)
    if before is ours:
        return
    if before is not None:
        cause = "ONNX Runtime is imported already, and the modules that have imported it keep it: call install() sooner"
        warnings.warn(cause, stacklevel=2)
    for name in [name for name in sys.modules if name.startswith(f"{NAME}.")]:
        del sys.modules[name]
    sys.modules[NAME] = ours
    sys.meta_path.insert(0, _Distribution())
    if _STAND_IN not in sys.path:  # which a spawned worker inherits. Its first entry is the script's folder.
        sys.path.insert(1, _STAND_IN)
