"""The packages that only an extra installs."""

from __future__ import annotations

import importlib
from typing import Any

from ge.errors import GEError


class MissingExtraError(GEError, ImportError):
    """An optional package that is not installed."""


def installing(extra: str) -> str:
    """How to install an extra."""
    return f'In the folder of ge\'s source, run: pip install ".[{extra}]"'


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = f"this needs the package {module.partition('.')[0]}: {error}"
        raise MissingExtraError(cause, installing(extra)) from None
