"""Scripts catch `RuntimeError`, whatever went wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ge.acl.codes import AclError
from ge.errors import GEError


class InferenceError(GEError, RuntimeError):
    """A failure of a session or of one of its tensors."""


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Raise the errors of `ge` and `acl` as `InferenceError`."""
    try:
        yield
    except AclError as error:
        raise InferenceError(str(error)) from None
    except GEError as error:
        if isinstance(error, RuntimeError):
            raise
        raise InferenceError(error.headline, error.remedy) from None
