"""The packages that only text and downloads need."""

from __future__ import annotations

import importlib
from typing import Any

from ge.errors import GEError


class MissingExtraError(GEError, ImportError):
    """An optional package that is not installed."""


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = f"this needs the package {module.partition('.')[0]}: {error}"
        raise MissingExtraError(cause, 'In the folder of ge\'s source, run: pip install ".[chat]"') from None
