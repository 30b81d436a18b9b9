"""What `atc` shows while it works: the log records that `--log` asks for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ge.support import log as logging
from ge.support.log import LEVEL_VARIABLE

_LEVELS = ("debug", "info", "warning", "error", "null")  # in the order of the variable's numbers


@contextmanager
def log_level(name: str | None) -> Iterator[None]:
    """Let `--log` take the place of the variable, which the compiler reads at each build."""
    before = os.environ.get(LEVEL_VARIABLE)
    if name or not before:
        os.environ[LEVEL_VARIABLE] = str(_LEVELS.index(name or "warning"))
    logging.configure()
    try:
        yield
    finally:
        os.environ.pop(LEVEL_VARIABLE, None)
        os.environ.update({} if before is None else {LEVEL_VARIABLE: before})
        logging.configure()
