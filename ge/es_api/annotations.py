"""The types in the signatures of `es_all`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy.typing as npt

from ge.graph import Expr, Graph
from ge.graph.dtypes import DataType
from ge.ops.core import Size, Tensor

TensorLike: TypeAlias = Tensor | Size | Expr | npt.ArrayLike | Sequence[Any]
SizeLike: TypeAlias = int | Size
DTypeLike: TypeAlias = DataType | int | npt.DTypeLike
Subgraph: TypeAlias = Graph | Callable[..., Any]
# A `Tensor` while a graph is being built, and otherwise a NumPy array.
Result: TypeAlias = Any
