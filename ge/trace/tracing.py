"""Tracing one call. A trace that cannot go on changes the plan, and starts again: it has changed nothing else."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ge import errors
from ge.errors import GEError, TraceError
from ge.graph import Value, dims, dtypes
from ge.ops.core import suspended
from ge.ops.core.handle import HOOKS, is_traced
from ge.ops.core.operands import leaves
from ge.ops.core.tensor import TRUTH, PlainArrayError, ValueNeededError
from ge.ops.library.keys import BoundNeededError
from ge.support import limits
from ge.trace.arguments import MAX_DECIDING_ELEMENTS, Parameters
from ge.trace.calls.plain_arrays import birthplace
from ge.trace.calls.refusals import as_refusal, at_users_line, swallowed
from ge.trace.flow.hooks import Flow
from ge.trace.programs import Traced, finish
from ge.trace.state.arrays import contents_key
from ge.trace.state.plan import Plan, Retrace
from ge.trace.state.recording import Recording
from ge.trace.state.streams import roll_back
from ge.trace.state.tape import Tape
from ge.trace.state.values import is_installed, is_standard

_WALKERS = ("_tuple", "leaves", "_built")  # they call themselves for each level of a container
_PRODUCTS = ("MatMul", "BatchMatMulV2")
_PACKED_OPS = ("Conv2D", "Conv3D", "DepthwiseConv2D", "Conv2DTranspose", "Conv3DTranspose", "BatchNorm")


class Request(NamedTuple):
    """A call of a function that `ge.jit` wraps."""

    function: Callable[..., Any]
    parameters: Parameters
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    journal: dict[Any, Any]


class _Failure(NamedTuple):
    recording: Recording
    error: BaseException
    refusal: GEError | None


def trace(request: Request, plan: Plan) -> Traced:
    """Trace the call. If the function raises an error of its own, so does the result, after the earlier effects."""
    first: _Failure | None = None
    while True:
        try:
            outcome = _attempt(request, plan)
            if isinstance(outcome, Traced):
                return outcome
            if _learn(outcome, plan):
                continue
        except Retrace:
            continue
        except RecursionError as overflow:
            names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(overflow.__traceback__)]
            if sum(map(names.count, _WALKERS)) > limits.DATA_NESTING.most:
                raise limits.DATA_NESTING.refusal("a list, tuple or dict of arrays") from None
            raise
        finally:
            roll_back(request.journal)
        if first is None and not plan.may_raise and _has_more_to_pin(outcome.recording):
            first, plan.pins_all = outcome, True
            continue
        recording, error, refusal = first or outcome
        if isinstance(refusal, TraceError) and (reason := _why_not_staged(recording, error)):
            raise reason from refusal
        if refusal or plan.is_frozen or plan.may_raise:
            raise at_users_line(error, refusal) if refusal else error
        first, plan.pins_all, plan.may_raise = None, False, True


def _attempt(request: Request, plan: Plan) -> Traced | _Failure:
    recording = Flow.equip(Recording(plan, Tape(request.args, request.kwargs, request.journal)))
    raised: list[GEError] = []
    token = errors.watched.set(raised)
    try:
        with suspended(), recording, np.errstate(**recording.error_modes):
            function = recording.load_constant(request.function, request.parameters.function_name)
            args, kwargs = request.parameters.load(recording)
            try:
                result = recording.hooks.callee(function)(*args, **kwargs)
            except (Exception, SystemExit) as error:
                refusal = swallowed(recording, raised, but=error) or as_refusal(recording, error)
                recording.stager.end(is_refused=bool(refusal))
                if plan.may_raise and not refusal:
                    return _finished(recording, request, None, error)
                return _Failure(recording, error, refusal)
            recording.stager.end(is_refused=False)
            if refusal := swallowed(recording, raised):
                return _Failure(recording, refusal, refusal)
            if np.geterr() != recording.error_modes:
                raise TraceError("the function leaves np.seterr changed", "Use np.errstate, or set it outside.")
            _pin_weights(recording)
            return _finished(recording, request, result)
    finally:
        errors.watched.reset(token)


def _finished(recording: Recording, request: Request, result: Any, error: BaseException | None = None) -> Traced:
    try:
        return finish(recording, request.parameters, result, error)
    except TraceError as refusal:
        if recording.stager.blame(refusal):
            raise Retrace from None
        raise


def _learn(failure: _Failure, plan: Plan) -> bool:
    """Change the plan so as to avoid the failure, if there is a way."""
    recording, error, history = failure.recording, failure.refusal or failure.error, plan.history
    if plan.pinned & plan.needed and _writes_read_only(error):  # what is updated after a test of it is no constant
        plan.pinned -= plan.needed
        return True
    if isinstance(error, PlainArrayError) and (place := birthplace(recording, error.array)):
        return _added(plan.lifted if recording.stager.regions else history.lifted, {place})
    if isinstance(error, ValueNeededError) and _added(history.lifted, _made_without_source(recording, error)):
        return True
    if recording.caught_fragile and not plan.is_eager and not plan.is_frozen:
        plan.is_eager = True
        return True
    numbers, arrays = (
        _sources(recording, error.value, error.decides_shape) if isinstance(error, ValueNeededError) else (set(), set())
    )
    if not arrays.isdisjoint(plan.needed - plan.pinned):
        numbers, arrays = set(), set()
    if not arrays and _added(plan.pinned, numbers):
        return True
    if isinstance(error, BoundNeededError) and not arrays and not plan.reads_slices:
        plan.reads_slices = True
        return True
    ancestors = _ancestors(recording, error.value) if isinstance(error, ValueNeededError) else ()
    if failure.refusal and not arrays and recording.stager.blame(failure.refusal, ancestors):
        return True
    entry = next(_library_entries(recording, error), None)
    if entry and _added(history.opaque, {entry}):
        return True
    plan.needed |= arrays
    return _added(plan.pinned, numbers | arrays)


def _writes_read_only(error: BaseException) -> bool:
    if isinstance(error, PlainArrayError):
        return isinstance(error.array, np.ndarray) and not error.array.flags.writeable
    return isinstance(error, ValueError) and "read-only" in str(error)


def _why_not_staged(recording: Recording, error: BaseException) -> GEError | None:
    """The reason why a loop or a branch had to be traced in a way that has now failed too."""
    if not isinstance(error, TraceError):
        return None
    needs_value = isinstance(error, ValueNeededError)  # else only a loop's own head counts, which may need a size
    loops = recording.hooks.flow.failed_in.get(error, ()) if needs_value else ()
    is_test = needs_value and TRUTH in error.cause
    unstaged: Any = recording.plan.reasons
    here = [x for x in unstaged if x.source == error.source and (is_test or x.is_loop)]
    # A loop around it is to blame if it has the same reason. With another, it may only have given way to this.
    around = [x for x in unstaged if x in loops and all(unstaged[x] == unstaged[y] for y in here[:1])]
    reason = next(map(recording.stager.refusal, around + here), None)
    return None if reason and error.cause.startswith(reason.cause) else reason  # it may say that already, and more


def _made_without_source(recording: Recording, error: ValueNeededError) -> set[Hashable]:
    """Where plain arrays were made in a failing function that has no hooks to say which one met a traced value."""
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__) if is_traced(frame)]
    if not frames or HOOKS in frames[-1].co_names:
        return set()
    places: list[Any] = [place for _, place in recording.birthplaces.values()]
    return {place for place in places if place[0] == frames[-1].co_filename}


def _pin_weights(recording: Recording) -> None:
    """Trace again with the weights that are best packed as constants, unless they have been seen to change.

    Each call then reads all of them for a digest. For a float product that costs about what packing would gain.
    """
    plan, refs = recording.plan, {feed.ref.path: feed.ref for feed in recording.feeds.values()}
    weights = list(recording.inputs) if plan.narrows else []  # a precision mode rounds constants in its own way
    for node in recording.nodes:
        is_of_bytes = node.type in _PRODUCTS and node.outputs[0].type.dtype in dtypes.INTEGERS
        weights += node.inputs[1:] if node.type in _PACKED_OPS or is_of_bytes else ()
    paths: set[Any] = {path for value in weights for path in _sources(recording, value)[1]}
    steady = {path for path in paths if not plan.history.varies((path, "contents"), contents_key(refs[path].value))}
    if _added(plan.pinned, steady):
        raise Retrace


def _added(known: set[Any], found: set[Any]) -> bool:
    is_new = not found <= known
    known |= found
    return is_new


def _sources(recording: Recording, wanted: Value, decides_shape: bool = False) -> tuple[set[Hashable], set[Hashable]]:
    """The numbers and sizes, and the arrays, that a value comes from. There are none unless all can be pinned."""
    numbers: set[Hashable] = set()
    arrays: set[Hashable] = set()
    updated = {item.initial for item in recording.arrays if item.is_updated}
    for value in _ancestors(recording, wanted):
        sizes = [*value.type.shape, *(x for x in leaves(list(value.node.attrs.values())) if isinstance(x, dims.Expr))]
        numbers |= recording.size_keys(*sizes)
        if value in recording.first_values or value.node in recording.stager.staged or dims.local_sizes(*sizes):
            return set(), set()
        if (feed := recording.feeds.get(value)) is None:
            continue
        is_array = isinstance(feed.ref.value, np.ndarray)
        is_small = value.type.dtype in dtypes.INTEGERS and np.size(feed.ref.value) <= MAX_DECIDING_ELEMENTS
        if value in updated or (is_array and feed.is_data and not (decides_shape and is_small)):
            return set(), set()
        (arrays if is_array else numbers).update(feed.keys)
    return numbers, arrays


def _ancestors(recording: Recording, value: Value) -> Iterator[Value]:
    pending, seen = [value], {value}
    while pending:
        yield (value := pending.pop())
        inputs = [outer for scope in recording.children for outer, inner in scope.captures.items() if inner is value]
        inputs += value.node.inputs
        pending += (fresh := [v for v in inputs if v not in seen and (v.known is None or v.known.dtype == object)])
        seen.update(fresh)


def _library_entries(recording: Recording, error: BaseException) -> Iterator[Any]:
    """The functions of installed packages that were entered from another package on the way to `error`."""
    caller = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if is_traced(frame) and not is_standard(frame.f_code.co_filename):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            is_call = not frame.f_code.co_flags & inspect.CO_GENERATOR
            if caller not in (None, package) and is_call and is_installed(frame.f_code.co_filename):
                yield recording.originals.get(frame.f_code)
            caller = package


def _has_more_to_pin(recording: Recording) -> bool:
    has_state = any(not feed.is_data for feed in recording.feeds.values())
    return not recording.plan.pins_all and bool(has_state or recording.has_numbers or recording.symbols)
