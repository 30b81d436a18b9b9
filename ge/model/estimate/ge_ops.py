"""What kernels no longer show of the GE ops that they came from."""

from __future__ import annotations

from typing import NamedTuple

from ge.graph import Dim, Graph
from ge.ops.algebra.einsum import Einsum
from ge.ops.algebra.matrix import GEMM
from ge.ops.nn.attention import ScaledDotProductAttention
from ge.passes.interface.adapting import AIPP_SUFFIX
from ge.passes.precision.narrowing_plan import Kind, kind_of
from ge.passes.precision.quantization import PRODUCTS

_MATRIX_OPS = (*PRODUCTS, GEMM.name, Einsum.name, ScaledDotProductAttention.name)


class GeOps(NamedTuple):
    """Each field holds names of nodes."""

    rows: dict[str, Dim]  # of one matrix in the result of each product of matrices
    attentions: set[str]
    grouped_convolutions: set[str]
    moves: set[str]
    preprocessors: set[str]

    @classmethod
    def of(cls, graph: Graph) -> GeOps:
        nodes = list(graph.walk())
        return cls(
            {node.name: (1, 1, *node.outputs[0].type.shape)[-2] for node in nodes if node.type in _MATRIX_OPS},
            {node.name for node in nodes if node.op is ScaledDotProductAttention},
            {node.name for node in nodes if node.attrs.get("groups", 1) != 1},
            {node.name for node in nodes if kind_of(node) is Kind.MOVE},
            {node.name for node in nodes if AIPP_SUFFIX in node.name},
        )
