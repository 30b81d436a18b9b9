"""Writes `es_all.py` and `docs/ops.md` from the op registry: `python -m ge.es_api.generate [--check]`."""

from __future__ import annotations

import argparse
import inspect
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ge.graph.dtypes import DataType
from ge.ops.core.operands import leaves
from ge.ops.core.registry import Composite, public_ops

_ROOT = Path(__file__).parents[2]
_WIDTH = 120
_INDENT = "    "

# From the names in an op's declaration to those that a caller sees.
_PARAMETER_TYPES = dict.fromkeys(["Tensor", "Index", "Mask", "Other", "Ints", "Int"], "TensorLike") | {
    "list": "Sequence",
    "Dim": "SizeLike",
    "DType": "DTypeLike",
}
_SECTIONS = {
    "graph_ops": "Constants, dtypes and sizes",
    "elementwise": "Arithmetic, comparison and selection",
    "mathematics": "Mathematical functions",
    "complex_numbers": "Complex numbers",
    "special": "Special functions",
    "routines": "NumPy's routines",
    "custom": "Transformations",
    "data_sizes": "Sizes that depend on data",
    "einsum": "Einstein summation",
    "matrix": "Matrix products",
    "normalization": "Normalisation",
    "control": "Control flow",
    "irregular": "Host algorithms",
    "quantization": "Quantisation",
    "random": "Random numbers",
    "rotary": "Rotary embeddings",
    "trees": "Decision trees",
}

_MODULE_HEAD = '''\
"""Every op as a function. On arrays it runs at once, and on traced tensors it adds a node to their graph.

Generated from the op registry by `python -m ge.es_api.generate`; edit the ops in `ge.ops` instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ge.es_api.annotations import DTypeLike, Result, SizeLike, Subgraph, TensorLike
from ge.graph.dtypes import DataType
from ge.ops.core import custom
from ge.ops.core.operands import OPS

'''

_MODULE_TAIL = """

if not TYPE_CHECKING:  # a type checker would then take any name

    def __getattr__(name: str) -> Any:
        if not name.startswith("_") and name in (ops := custom.defined()):
            return ops[name]
        raise AttributeError(f"es_all has no op {name!r}, built in or custom", name=name)

    def __dir__() -> list[str]:
        return [*globals(), *custom.defined()]
"""

_STUB_HEAD = """\
from typing import Any

from ge.es_api.annotations import Result, SizeLike, TensorLike
from ge.es_api.es_all import *
from ge.graph.dtypes import DataType
"""

_PAGE_HEAD = """\
# Operators

<!-- Generated from the op registry by `python -m ge.es_api.generate`. -->

Each op is a function in `ge.es_api.es_all`, and `help(es.Conv2D)` gives its arguments and its meaning. On arrays it
runs at once. Within `ge.jit`, or on the tensors of a `GraphBuilder`, it adds a node to the graph.

```python
import numpy as np
from ge.es_api import es_all as es

es.ReduceSum(np.ones((2, 3), np.float32), [1], keep_dims=True)  # [[3.], [3.]]
```

Inputs go by position or by name, and attributes are keywords. Ops never promote: their data inputs share one dtype,
which Python numbers adopt. An op that is given a wrong dtype names those that it takes. An op of several steps computes
half floats in float32, and rounds once. An input that gives axes or sizes must follow from constants and symbolic
sizes. An index that is out of range raises `BoundsError`. [Custom ops](custom_ops.md) appear in `es_all` too.

| Family | Ops |
|---|---|
"""


def _exported() -> dict[str, Composite]:
    return dict(sorted(public_ops().items()))


def _literal(default: Any) -> str:
    if isinstance(default, np.dtype):
        return f"DataType.{next(member for member in DataType if member.dtype == default)}"
    if isinstance(default, str):
        return json.dumps(default) if default.isascii() else repr(default)  # JSON's surrogate pairs are not Python's
    is_plain = all(
        x is None or type(x) in (bool, int) or (type(x) is float and np.isfinite(x)) for x in leaves(default)
    )
    return repr(default) if is_plain else "..."


def _parameters(op: Composite) -> list[str]:
    listed = []
    for name, parameter in op.signature.parameters.items():
        text = f"{name}: " + re.sub(r"\w+", lambda word: _PARAMETER_TYPES.get(word[0], word[0]), parameter.annotation)
        if parameter.default is not parameter.empty:
            text += " = " + _literal(parameter.default)
        listed.append(text)
    if op.attributes:
        listed.insert(len(op.inputs), "*")
    return listed


def _bracketed(head: str, items: Sequence[str], tail: str, indent: str = "") -> str:
    """One line if it fits, or else an item on each with a trailing comma, which formatters leave alone."""
    line = f"{indent}{head}{', '.join(items)}{tail}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([indent + head, *(f"{indent}{_INDENT}{item}," for item in items), indent + tail])


def _docstring(op: Composite) -> str:
    first, *rest = (inspect.getdoc(op.function) or "").splitlines()
    lines = [f'{_INDENT}"""{first}', *(line and _INDENT + line for line in rest)]
    return "\n".join([*lines, f'{_INDENT}"""']) if rest else f'{lines[0]}"""'


def _function(op: Composite) -> str:
    returns = op.signature.return_annotation.replace("Tensor", "Result")
    arguments = [spec.name for spec in op.inputs] + [f"{name}={name}" for name in op.attributes]
    head = _bracketed(f"def {op.name}(", _parameters(op), f") -> {returns}:")
    return "\n".join([head, _docstring(op), _bracketed(f'return OPS["{op.name}"](', arguments, ")", _INDENT)])


def _export_order(name: str) -> tuple[bool, str]:
    """The key that sorts `__all__` as linters want: names in capitals first, and Log2 before Log10."""
    return not name.isupper(), re.sub(r"\d+", lambda number: number[0].zfill(8), name)


def module_text() -> str:
    """The source of `es_all`."""
    ops = _exported()
    names = _bracketed("__all__ = [", [f'"{name}"' for name in sorted(ops, key=_export_order)], "]")
    return _MODULE_HEAD + "\n\n\n".join([names, *map(_function, ops.values())]) + "\n" + _MODULE_TAIL


def stub_text(ops: Sequence[Composite]) -> str:
    """The type stub of an `es_all` that also has the custom `ops`."""
    heads = (_bracketed(f"def {op.name}(", _parameters(op), ") -> Result:") for op in ops)
    bodies = (repr(inspect.getdoc(op.function) or f"The custom op {op.name}.") for op in ops)
    return _STUB_HEAD + "".join(f"\n{head}\n{_INDENT}{body}\n" for head, body in zip(heads, bodies, strict=True))


def page_text() -> str:
    """The table of ops, with a row for each module that defines some."""
    sections: dict[str, list[str]] = {}
    for op in _exported().values():
        module = op.function.__module__.rpartition(".")[2]
        sections.setdefault(_SECTIONS.get(module, module.capitalize()), []).append(f"`{op.name}`")
    return _PAGE_HEAD + "".join(f"| {title} | {', '.join(sections[title])} |\n" for title in sorted(sections))


def main(arguments: Sequence[str] | None = None, root: Path = _ROOT) -> int:
    parser = argparse.ArgumentParser(prog="python -m ge.es_api.generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args(arguments).check
    texts = {root / "ge/es_api/es_all.py": module_text(), root / "docs/ops.md": page_text()}
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text]
    for path in stale:
        if check:
            print(f"{path.relative_to(root)} is stale: run {parser.prog}", file=sys.stderr)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(texts[path], "utf-8")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
