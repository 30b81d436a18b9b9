"""What an op is, the primitives, and all that an op's body is written with."""

# The names that ops and their callers are written with, for other rooms to import from here.
# ruff: noqa: F401
from ge.ops.core.handle import Handle
from ge.ops.core.operands import Index, Int, Ints, Mask, Other, as_tensor
from ge.ops.core.precision import in_float32, widen
from ge.ops.core.registry import op, op_of
from ge.ops.core.scope import Mode, Scope, active, current, suspended
from ge.ops.core.tensor import Size, Tensor, as_dim
