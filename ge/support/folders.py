"""Where ge keeps files for the user. A user who has no home gets folders that cannot be made."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def cache() -> Path:
    """The folder for what can be made again."""
    return _expanded(lambda: os.environ.get("GE_CACHE_DIR") or platformdirs.user_cache_dir("ge"))


def state() -> Path:
    """The folder for what must outlast the cache."""
    return _expanded(lambda: platformdirs.user_state_dir("ge"))


def _expanded(find: Callable[[], str]) -> Path:
    try:
        return Path(find()).expanduser()
    except RuntimeError:
        return Path(os.devnull)
