"""Reading a copy of NPBench: its descriptions, its inputs, and the forms of each kernel."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np


class Kernel:
    def __init__(self, folder: Path, name: str) -> None:
        self._info = json.loads((folder / "bench_info" / f"{name}.json").read_bytes())["benchmark"]
        self._home = folder / "npbench" / "benchmarks" / self._info["relative_path"]

    def _load(self, path: Path, name: str) -> Callable[..., Any]:
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec and spec.loader
        spec.loader.exec_module(sys.modules.setdefault(path.stem, importlib.util.module_from_spec(spec)))
        defined = vars(sys.modules[path.stem])
        return defined.get(name) or list(defined.values())[-1]  # one port has another name for it

    def forms(self, engine: str) -> Iterator[tuple[str, Callable[..., Any]]]:
        """Each port for `engine`, by the suffix of its file: "numpy", "numba_np", "jax_lib" and so on."""
        stem = self._info["module_name"]
        for path in sorted(self._home.glob(f"{stem}_{engine}*.py")):
            suffix = path.stem.removeprefix(f"{stem}_")
            if not suffix.startswith("numba_o"):  # those run in object mode
                yield suffix, self._load(path, self._info["func_name"])

    def arguments(self, preset: str) -> list[Any]:
        values = dict(self._info["parameters"][preset])
        if init := self._info.get("init"):
            make = self._load(self._home / f"{self._info['module_name']}.py", init["func_name"])
            made = make(*(values[name] for name in init["input_args"]))
            values.update(zip(init["output_args"], made if len(init["output_args"]) > 1 else [made], strict=True))
        return [values[name] for name in self._info["input_args"]]

    def agrees(self, got: Any, wanted: Any) -> bool:
        """NPBench's own test: the elements are close, or else the error's norm is small."""
        got, wanted = np.asarray(got), np.asarray(wanted)
        if got.shape != wanted.shape:
            return False
        if np.allclose(got, wanted, self._info.get("rtol", 1e-5), self._info.get("atol", 1e-8), equal_nan=True):
            return True
        return bool(np.linalg.norm(got - wanted) < self._info.get("norm_error", 1e-5) * np.linalg.norm(wanted))


def names(folder: Path) -> list[str]:
    return sorted(path.stem for path in (folder / "bench_info").glob("*.json"))
