"""The errors that a user can cause. Each names its cause, the user's line and a remedy."""

from __future__ import annotations

import contextlib
import os
import sys
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

import numpy as np

__all__ = [
    "ArgumentError",
    "AxisError",
    "BoundsError",
    "CustomOpError",
    "DTypeError",
    "DivisionByZeroError",
    "DomainError",
    "FailedAssertionError",
    "FormatError",
    "GEError",
    "LinAlgError",
    "MissingFileError",
    "ModelFileError",
    "OutOfMemoryError",
    "PluginError",
    "RangeError",
    "SessionError",
    "ShapeError",
    "TraceError",
    "UnsupportedError",
]

_LIBRARY_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (__file__, np.__file__))
_LIBRARY_MODULES = ("contextlib", "functools", "optree")


class Source(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line} in {self.function}"


def is_library_file(file: str) -> bool:
    """Whether `file` is ge's own, or one of those that stand between ge and the user's code."""
    return file.startswith((*_LIBRARY_FOLDERS, "<frozen ")) or file == contextlib.__file__


def user_source() -> Source | None:
    """The innermost line on the stack that belongs neither to ge nor to a library that it calls through."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if not code.co_filename.startswith(_LIBRARY_FOLDERS) and package not in _LIBRARY_MODULES:
            return Source(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None


# While it is set, each new error is added to the list, so that a trace can tell whether the user's code caught one.
watched: ContextVar[list[GEError] | None] = ContextVar("watched", default=None)


class GEError(Exception):
    """The base of every error that a user can cause."""

    def __init__(self, cause: str, remedy: str = "", source: Source | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.source = source or user_source()
        self.subject = ""  # the op and its operands' types, filled in on the way out of the op
        if (made := watched.get()) is not None:
            made.append(self)

    @property
    def headline(self) -> str:
        """The cause, after the subject if there is one."""
        return f"{self.subject}: {self.cause}" if self.subject else self.cause

    def __str__(self) -> str:
        tail = " ".join(part for part in (self.source and f"at {self.source}.", self.remedy) if part)
        return f"{self.headline}\n  {tail}" if tail else self.headline


class ShapeError(GEError, ValueError):
    """Shapes that do not fit together."""


class AxisError(ShapeError, IndexError):
    """An axis that the tensor does not have."""


class DTypeError(GEError, TypeError):
    """A dtype that an op or a model does not take."""


class BoundsError(GEError, IndexError, RuntimeError):
    """An index out of range. PyTorch raises a RuntimeError for some."""


class RangeError(GEError, OverflowError, ValueError, RuntimeError):
    """An integer outside the range that its use allows."""


class DivisionByZeroError(GEError, ZeroDivisionError, RuntimeError):
    """A division by zero where the source raises one: of Python's numbers, or of a framework's integers."""


class DomainError(GEError, ValueError):
    """A number for which one of `math`'s functions is not defined."""


class LinAlgError(GEError, np.linalg.LinAlgError):
    """A matrix that is singular, or not positive definite."""


class FailedAssertionError(GEError, AssertionError, RuntimeError, ValueError):
    """Values that break a condition which the model states, or which one of its ops needs."""


class ArgumentError(GEError, TypeError, ValueError):
    """A missing, unknown or malformed argument, attribute or option."""


class TraceError(GEError, TypeError):
    """A use of a traced value that a graph cannot record."""


class UnsupportedError(GEError, NotImplementedError, TypeError):
    """Something valid that ge does not do."""


class SessionError(GEError, LookupError, ValueError):
    """A graph or a variable that a session does not have, an id that is taken, or a session that is closed."""


class OutOfMemoryError(GEError, MemoryError):
    """A run that needs more memory than there is."""


class ModelFileError(GEError, OSError):
    """A file that cannot be read or written."""


class MissingFileError(ModelFileError, FileNotFoundError):
    """A file that is not there."""


class FormatError(GEError, ValueError):
    """A file or a graph that is damaged, or of another kind than expected."""


class PluginError(GEError):
    """A user's pass or plug-in file that fails, or that does not keep to its interface."""


class CustomOpError(PluginError, RuntimeError):
    """A custom op whose function cannot be compiled, or raises."""
