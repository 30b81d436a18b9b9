"""Eager PyTorch against the backend, call by call. Dynamo is left out, since it takes ten times as long."""

import math
import warnings
from functools import partial

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from ge.frontends.torch.eager import EagerLayouts
from ge.options import Options
from ge.torch_backend.partition import partitioned

INF, NAN = math.inf, math.nan
EDGES = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2.5, 3, -3, INF, -INF, NAN]
TAILS = [1e-30, -1e-30, 1e-7, -1e-4, 0.999, 1.001, 1.7, 6, -6, 9.5, -9.5, 20.5, -30, 80, -80, 200, 1000, 1e20, -1e30]


class NotCompiledError(Exception):
    """PyTorch cannot trace the call, or ge leaves a part of it to PyTorch."""


def compiled(function, tensors):
    """`function`, of tensors that are laid out like `tensors`, as the backend runs it."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(x) for x in tensors]
    with torch._guards.tracing(torch._guards.TracingContext(mode)), mode, warnings.catch_warnings():
        try:
            with enable_python_dispatcher(), EagerLayouts():
                module = make_fx(dispatch_functionalize(function, FunctionalTensorMode()))(*fakes)
        except Exception as error:
            raise NotCompiledError(f"PyTorch cannot trace it: {error}") from error
        warnings.filterwarnings("error", "ge leaves")
        try:
            return partitioned(module, (), Options.parse({}))
        except UserWarning as warning:
            raise NotCompiledError(str(warning)) from None


def of_tensors(op, *args, **kwargs):
    """A call as a function from a flat list of tensors to another, and the tensors that it was given."""
    leaves, layout = pytree.tree_flatten((args, kwargs))

    def function(*tensors):
        given = iter(tensors)
        args, kwargs = pytree.tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], layout)
        return [y for y in pytree.tree_leaves(op(*args, **kwargs)) if torch.is_tensor(y)]

    return function, [x for x in leaves if torch.is_tensor(x)]


def with_gradients(function):
    """`function`, followed by the gradients of a weighted sum of its results in those tensors that are floats."""

    def both(*tensors):
        with torch.enable_grad():
            given = [x.detach().requires_grad_() if x.is_floating_point() else x for x in tensors]
            results = function(*given)
            ends = [y for y in results if y.requires_grad and y.is_floating_point()]
            weights = [torch.arange(y.numel()).add(1).cos().to(y.dtype).view(y.shape) for y in ends]
            found = torch.autograd.grad(ends, [x for x in given if x.requires_grad], weights, allow_unused=True)
        return [y.detach().contiguous() for y in (*results, *found) if y is not None]

    return both


def sprinkled(x, values, share):
    """A copy of `x`, with its strides, in which a share of the elements is drawn from `values`."""
    drawn = torch.tensor(values, dtype=torch.float64)[torch.randint(len(values), x.shape)].to(x.dtype)
    if 0 in x.stride() or not x.numel():
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(drawn.where(torch.rand(x.shape) < share, x))


def reordered(x):
    """`x` with its second axis innermost in memory, or for a matrix, its first."""
    axis = 1 if x.ndim > 2 else 0
    return x.movedim(axis, -1).contiguous().movedim(-1, axis) if x.ndim > 1 else x


def outcome(function, tensors):
    try:
        return function(*tensors)
    except (RuntimeError, IndexError, TypeError, ValueError, OverflowError) as error:
        return error


def difference(ours, theirs, is_elementwise=False):
    """How two outcomes differ, if they do. An elementwise result must be close in every element, however small."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        if isinstance(ours, Exception) == isinstance(theirs, Exception):
            return None
        return f"only ge raises: {ours}" if isinstance(ours, Exception) else f"only PyTorch raises: {theirs}"
    found = map(partial(_difference, is_elementwise=is_elementwise), ours, theirs)
    return next(filter(None, found), None) if len(ours) == len(theirs) else "the number of results"


def _difference(ours, theirs, is_elementwise):
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"type: {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
    if not theirs.numel():
        return None
    wrong, kind = ours != theirs, "values"
    if theirs.is_complex():  # PyTorch's vector and scalar loops disagree on which part of a lost value is NaN
        info, a, b = torch.finfo(theirs.dtype), ours.cdouble(), theirs.cdouble()
        floor = info.tiny if is_elementwise else 256 * info.eps * max(b.abs().nan_to_num(0, 0, 0).max(), 1)
        wrong = ~torch.isclose(a, b, 256 * info.eps, float(floor)) & (a.isfinite() | b.isfinite())
    if theirs.is_floating_point():
        info, a, b = torch.finfo(theirs.dtype), ours.double(), theirs.double()
        steps = 4 if theirs.itemsize == 2 else 32 if is_elementwise else 256
        floor = info.tiny if is_elementwise else steps * info.eps * max(b.nan_to_num(0, 0, 0).abs().max(), 1)
        wrong = ~torch.isclose(a, b, steps * info.eps, float(floor), equal_nan=True)
        if is_elementwise and not wrong.any():
            wrong, kind = (a == 0) & (b == 0) & (a.signbit() != b.signbit()), "zeros"
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        return f"{kind}: {ours[at].item()} at {list(at)}, not {theirs[at].item()} ({wrong.sum()} of {wrong.numel()})"
    if any(size > 1 and a != b for size, a, b in zip(theirs.shape, ours.stride(), theirs.stride(), strict=True)):
        return f"strides: {ours.stride()}, not {theirs.stride()}"
    return None
