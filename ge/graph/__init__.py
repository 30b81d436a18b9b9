"""The IR: dtypes, symbolic dimensions, constants, graphs and their text form."""

# The types that a graph is made of, for other rooms to import from here.
# ruff: noqa: F401
from ge.graph.constants import Array
from ge.graph.dims import Dim, Expr, Shape, Symbol
from ge.graph.dtypes import DType
from ge.graph.ir import Graph, Node, TensorType, Value
from ge.graph.operators import CONST, DATA, Operator, Trait
