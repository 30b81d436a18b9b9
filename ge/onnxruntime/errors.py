"""ONNX Runtime's exception classes, and which of them each of ge's errors becomes."""

from __future__ import annotations

from collections.abc import Sequence

from ge import errors
from ge.frontends.formats import UnreadableModelError


class Status(Exception):
    """Its message starts as ONNX Runtime's does, since programs look for the name of the code in it."""

    code: str

    @classmethod
    def saying(cls, cause: object) -> Exception:
        return cls(f"[ONNXRuntimeError] : {cls.code} : {cause}")


class Fail(Status):
    code = "1 : FAIL"


class InvalidArgument(Status):
    code = "2 : INVALID_ARGUMENT"


class NoSuchFile(Status):
    code = "3 : NO_SUCHFILE"


class NoModel(Status):
    code = "4 : NO_MODEL"


class EngineError(Status):
    code = "5 : ENGINE_ERROR"


class RuntimeException(Status):
    code = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(Status):
    code = "7 : INVALID_PROTOBUF"


class ModelLoaded(Status):
    code = "8 : MODEL_LOADED"


class NotImplemented(Status):
    code = "9 : NOT_IMPLEMENTED"


class InvalidGraph(Status):
    code = "10 : INVALID_GRAPH"


class EPFail(Status):
    code = "11 : EP_FAIL"


class DeviceReset(Exception):
    """Never raised here."""


class ModelLoadCanceled(Exception):
    """Never raised here."""


class ModelRequiresCompilation(Exception):
    """Never raised here."""


class NotFound(Exception):
    """Never raised here."""


Translation = Sequence[tuple[type[errors.GEError], type[Status]]]  # the first row that fits counts; else it is Fail

IN_LOADING: Translation = (
    (errors.MissingFileError, NoSuchFile),
    (errors.ModelFileError, InvalidProtobuf),
    (UnreadableModelError, InvalidProtobuf),
    (errors.FormatError, InvalidGraph),
    (errors.UnsupportedError, InvalidGraph),
)
IN_RUNNING: Translation = ((errors.BoundsError, InvalidArgument), (errors.UnsupportedError, NotImplemented))


def translated(error: errors.GEError, table: Translation) -> Exception:
    return next((theirs for ours, theirs in table if isinstance(error, ours)), Fail).saying(error)
