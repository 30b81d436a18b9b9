"""Return codes, and the exception that carries one out to the call that returns it."""

from __future__ import annotations

import enum

from ge.errors import FormatError, GEError, ModelFileError, ShapeError


class Code(enum.IntEnum):
    """Return codes. Scripts define these numbers themselves, so they are fixed."""

    BAD_PARAMETER = 100000
    NOT_INITIALISED = 100001
    REPEATED_INIT = 100002
    BAD_FILE = 100003
    MODEL_PARSE = 100013
    INPUT_MISMATCH = 100017
    OUTPUT_MISMATCH = 100018
    NOT_DYNAMIC = 100019
    CALLBACK_TIMEOUT = 100036
    REPEATED_FINALIZE = 100037
    BAD_RUNTIME_PARAMETER = 107000
    BAD_DEVICE = 107001
    NO_CONTEXT = 107002
    FOREIGN_STREAM = 107003
    BAD_MODEL_PATH = 145002
    BAD_MODEL_ID = 145003
    NOT_A_GEAR = 145013
    BAD_SHAPE = 145021
    OUT_OF_MEMORY = 207001
    FAILURE = 500002
    EXECUTION_FAILED = 507011


class AclError(Exception):
    """A failed call. A script never sees it, but gets its code, and its message from `get_recent_err_msg`."""

    def __init__(self, message: str, code: Code = Code.BAD_PARAMETER) -> None:
        super().__init__(message)
        self.code = code


_CODES = (
    (MemoryError, Code.OUT_OF_MEMORY),
    (ModelFileError, Code.BAD_MODEL_PATH),
    (FormatError, Code.MODEL_PARSE),
    (ShapeError, Code.BAD_SHAPE),
)


def as_acl_error(error: Exception, otherwise: Code = Code.BAD_PARAMETER) -> AclError:
    """Any error as an `AclError`. `otherwise` is the code of a `GEError` whose kind has none of its own."""
    if isinstance(error, AclError):
        return error
    if not isinstance(error, GEError | MemoryError):
        return AclError(f"{type(error).__name__}: {error}", Code.FAILURE)
    code = next((code for kind, code in _CODES if isinstance(error, kind)), otherwise)
    return AclError(str(error) or "the host is out of memory", code)
