"""Bounds on the versions of the libraries whose private interfaces ge uses."""

from __future__ import annotations

from types import ModuleType

from ge.errors import GEError


class VersionError(GEError, ImportError):
    """A library that is installed in a version that ge cannot use."""


def require_series(library: ModuleType, series: str) -> None:
    """Refuse `library` unless its version is in `series`, as 0.68.1 is in "0.68". pyproject.toml has the same bound."""
    name, version = library.__name__, library.__version__
    if not version.startswith(f"{series}."):
        raise VersionError(
            f"ge needs {name} {series}, but {version} is installed", f'Run: pip install "{name}=={series}.*"'
        )
