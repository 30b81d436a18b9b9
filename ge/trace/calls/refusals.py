"""Telling a refusal from an error that the undecorated function would raise too. Only those may be caught."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable

from ge import errors
from ge.errors import GEError, TraceError, is_library_file
from ge.ops.core.handle import NumpysTypeError, is_traced
from ge.ops.core.tensor import NumpysReadOnlyError, PlainArrayError, ReadOnlyError
from ge.support import limits
from ge.trace.state.recording import Recording
from ge.trace.state.values import is_standard

_NUMPYS = (
    *(errors.ShapeError, errors.BoundsError, errors.RangeError, errors.DivisionByZeroError, errors.LinAlgError),
    *(errors.FailedAssertionError, errors.DomainError, NumpysTypeError, NumpysReadOnlyError),
)
# How Python and NumPy name the classes of stand-ins, when code written in C rejects one.
_STAND_INS = re.compile(r"\b(Tensor|Maybe|Number|Size|Deferred|StandIn|Lazy(List|Dict|Deque)|Hooked|Range|View)\b")


def as_refusal(recording: Recording, error: BaseException) -> GEError | None:
    """The refusal that `error` is or comes from. None if the undecorated function would raise it too."""
    if isinstance(error, PlainArrayError) and not getattr(getattr(error.array, "flags", None), "writeable", True):
        return _at(error, _constant_is_updated(recording))
    if isinstance(error, GEError):
        return None if isinstance(error, _NUMPYS) and error.remedy != limits.REMEDY else error
    if isinstance(error, ValueError | TypeError) and isinstance(error.__cause__, GEError):  # NumPy wraps ours
        return as_refusal(recording, error.__cause__)
    text = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    if isinstance(error, ValueError) and "read-only" in text and any(item.tensor is None for item in recording.arrays):
        return _at(error, _constant_is_updated(recording))
    if isinstance(error, TypeError | AttributeError) and _STAND_INS.search(text) and "not callable" not in text:
        return _at(error, TraceError(f"this cannot be traced: {text}", "Do it outside the function."))
    return None


def _constant_is_updated(recording: Recording) -> GEError:
    if recording.plan.is_frozen:
        cause = "the function updates a captured array, which a model of its own cannot do"
        return ReadOnlyError(cause, "Pass state in and return the new state, or call the function itself.")
    return ReadOnlyError(
        "an array is updated that is read-only, has a dtype that ge lacks, or decides what Python does",
        "Use a writable array of plain numbers, and np.where for tests.",
    )


def at_users_line(error: BaseException, refusal: GEError) -> GEError:
    """`refusal`, moved out of the standard library, whose lines would mean nothing to the user."""
    return _at(error, refusal) if refusal.source and is_standard(refusal.source.file) else refusal


def _at(error: BaseException, refusal: GEError) -> GEError:
    """`refusal`, at the user's line that `error` was raised from."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_traced(frame) and not is_standard(frame.f_code.co_filename):
            refusal.source = errors.Source(frame.f_code.co_filename, line, frame.f_code.co_name)
    return refusal.with_traceback(error.__traceback__)


def must_not_catch(recording: Recording, error: BaseException) -> GEError | None:
    """What to raise if the user's code catches `error`."""
    if (refusal := as_refusal(recording, error)) or not any(error is fragile for fragile in recording.fragile):
        return refusal
    recording.caught_fragile = True
    cause = f"the function catches a {type(error).__name__} that depends on values"
    return _at(error, TraceError(cause, "Put the `try` around the call, or test the values first."))


def swallowed(
    recording: Recording, raised: Iterable[BaseException], but: BaseException | None = None
) -> GEError | None:
    """The first of the errors raised during a trace that was caught, though not by ge itself, and must not be."""
    if recording.swallowed:
        return recording.swallowed
    for error in [*raised, *recording.fragile]:
        if error.__traceback__ and error is not but:
            catcher = error.__traceback__.tb_frame
            name = catcher.f_code.co_name  # that of a special method, if code written in C caught it
            is_probe = is_library_file(catcher.f_code.co_filename) and (name[:2] != "__" or name == "__index__")
            if (is_traced(catcher) or not is_probe) and (refusal := must_not_catch(recording, error)):
                return refusal
    return None
