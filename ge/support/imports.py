"""Importing by name: the packages that only an extra installs, and modules that register what they define."""

from __future__ import annotations

import importlib
import pkgutil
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


def import_all(*packages: str) -> None:
    """Import every module of `packages`, so that a new file of ops or translators needs no entry anywhere."""
    for package in packages:
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
