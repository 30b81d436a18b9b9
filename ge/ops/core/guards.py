"""Questions about sizes that may be symbolic. What cannot be proved is assumed, and guarded when sizes are bound."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ge.errors import AxisError, GEError, RangeError, ShapeError, TraceError
from ge.graph import Dim, Shape, dims, dtypes
from ge.graph.dims import Call
from ge.graph.ir import Guard
from ge.ops.core.scope import OPS, Mode, active, current

_LARGEST_SIZE = 2**48  # no array that has elements can be longer, since addresses have no more bits


def hint(dim: Dim) -> int | None:
    """The value of `dim` in the call that is being traced, if there is one."""
    scope = current()
    value = dims.substitute(dim, scope.root.hints) if scope else dim
    return value if isinstance(value, int) else None


def _assume(margin: Dim, claim: str, error: type[GEError] = ShapeError, cause: str = "") -> bool:
    """Guard `margin >= 0`, unless it is known to be false, in general or for the call being traced."""
    if dims.is_nonnegative(margin):
        return True
    if dims.is_nonnegative(-1 - margin) or (hint(margin) or 0) < 0:
        return False
    scope = active()
    if dims.local_sizes(margin):
        if not holds_throughout(margin) and not any(margin in outer.checked for outer in scope.lineage()):
            check = OPS["AssertSize" if scope.mode is Mode.RECORD else "verify_size"]
            check(margin=margin, message=cause, error=error.__name__)
            scope.checked.add(margin)
        return True
    scope.root.guards.setdefault(margin, Guard(margin, claim, scope.source(), error))
    return True


def holds_throughout(margin: Dim) -> bool:
    """Whether `margin >= 0` for all values of its local sizes in the call being traced. If so, one guard says that."""
    least = -dims.greatest(-margin)
    return (now := hint(least)) is not None and now >= 0 and _assume(least, f"{least} >= 0")


def _distance(a: Dim, b: Dim) -> Dim:
    return dims.maximum(a - b, b - a)


def _with_values(cause: str, *sizes: Dim) -> str:
    given = [f"{s} = {hint(s)}" for s in sorted(dims.symbols(*sizes), key=str) if hint(s) is not None]
    return f"{cause} ({', '.join(given)})" if given else cause


def _simpler(a: Dim, b: Dim) -> Dim:
    return min(a, b, key=lambda dim: (not isinstance(dim, int), len(dims.key(dim))))


def require_equal(a: Dim, b: Dim, cause: str, remedy: str = "") -> Dim:
    """The simpler of two sizes that must be equal; a ShapeError with `cause` if they are not."""
    if a != b and not _assume(-_distance(a, b), f"{a} == {b}", cause=cause):
        raise ShapeError(_with_values(cause, a, b), remedy)
    return _simpler(a, b)


def require_at_most(a: Dim, b: Dim, cause: str, remedy: str = "", error: type[GEError] = ShapeError) -> None:
    """Require `a <= b`, or else raise `error` with `cause`."""
    if not _assume(b - a, f"{a} <= {b}", error, cause):
        raise error(_with_values(cause, a, b), remedy)


def magnitude(dim: Dim) -> int:
    """A bound on the absolute value of `dim`, and of each of its parts."""

    def of_atom(atom: dims.Atom) -> int:
        if isinstance(atom, Call):
            return max(magnitude(atom.left), magnitude(atom.right))
        return _LARGEST_SIZE if atom.limit is None else max(magnitude(atom.limit), 1)

    return sum(abs(factor) * math.prod(map(of_atom, monomial)) for monomial, factor in dims.terms(dim))


def require_fit(dim: Dim, dtype: dtypes.DType) -> None:
    """Require a size that acts as a Python int to fit `dtype`, in which kernels compute it."""
    low, high = dtypes.limits(dtype)
    if magnitude(dim) > high:
        cause, remedy = f"{dim} does not fit {dtypes.short_name(dtype)}", "Multiply the size by 1.0 first."
        require_at_most(dim, high, cause, remedy, RangeError)
        require_at_most(low, dim, cause, remedy, RangeError)


def may_overflow(dim: Dim) -> bool:
    """Whether `dim` has local sizes, for some of which it may not fit int64. No guard could tell."""
    if not dims.local_sizes(dim) or magnitude(dim) < 2**63:
        return False
    return any((most := hint(dims.greatest(side))) is None or most >= dims.UNBOUNDED for side in (dim, -dim))


def require_shape(a: Shape, b: Shape, cause: str, remedy: str = "") -> Shape:
    if len(a) != len(b):
        raise ShapeError(cause, remedy)
    return tuple(require_equal(m, n, cause, remedy) for m, n in zip(a, b, strict=True))


def _decide(margin: Dim, claim: str, opposite: str) -> bool:
    if dims.is_nonnegative(margin) or dims.is_nonnegative(-1 - margin) or hint(margin) is not None:
        return _assume(margin, claim) or not _assume(-1 - margin, opposite)
    raise TraceError(
        f"whether {claim} is not known until the graph runs, since data decide a size, as they do after a mask",
        "Keep the shape fixed with np.where, or give the size a value.",
    )


def decide_equal(a: Dim, b: Dim) -> bool:
    """Whether `a == b` in the call being traced. Calls with the other answer get a graph of their own."""
    return _decide(-_distance(a, b), f"{a} == {b}", f"{a} != {b}")


def decide_at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b`, in the manner of `decide_equal`."""
    return _decide(b - a, f"{a} <= {b}", f"{a} > {b}")


def stretches(size: Dim, target: Dim) -> bool:
    """Whether `size` is a 1 that broadcasts to `target`.

    Two symbolic sizes are taken to be equal if they may be, unless only `target` can exceed 1, as in `x[:1] + x`.
    """
    if size == 1 or hint(size) != 1:
        return size == 1
    is_shorter = dims.is_nonnegative(1 - size) and not dims.is_nonnegative(1 - target)
    return (is_shorter or hint(target) not in (1, None)) and decide_equal(size, 1)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule."""
    rank = max(map(len, shapes), default=0)
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size == result[axis] or stretches(size, result[axis]):
                continue
            cause = f"sizes {result[axis]} and {size} do not broadcast"
            remedy = "Reshape one operand, so that the sizes are equal or one of them is 1."
            result[axis] = size if stretches(result[axis], size) else require_equal(result[axis], size, cause, remedy)
    return tuple(result)


def normalize_axis(axis: Dim, rank: int) -> int:
    """`axis` counted from the front."""
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for rank {rank}", "Use an axis that the operand has.")
    return axis % rank


def normalize_axes(axes: Sequence[Dim], rank: int) -> tuple[int, ...]:
    """Each of `axes` counted from the front, in the order given."""
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise AxisError(f"axes {list(axes)} name an axis twice", "Name each axis once.")
    return result
