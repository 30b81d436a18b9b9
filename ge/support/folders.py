"""Where ge keeps files for the user. A user who has no home gets folders that cannot be made."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

_INSTALLATION = hashlib.sha256(os.fsencode(Path(__file__).resolve().parents[1])).hexdigest()[:12]


def cache() -> Path:
    """The folder for what can be made again."""
    return _expanded(lambda: os.environ.get("GE_CACHE_DIR") or platformdirs.user_cache_dir("ge"))


def state() -> Path:
    """The folder for what must outlast the cache."""
    return _expanded(lambda: platformdirs.user_state_dir("ge"))


def ascend_home() -> Path:
    """The folder of the C++ SDK and of installed passes. Each copy of ge that the user has gets its own."""
    return state() / f"ascend-{_INSTALLATION}"


def _expanded(find: Callable[[], str]) -> Path:
    try:
        return Path(find()).expanduser()
    except RuntimeError:
        return Path(os.devnull)
