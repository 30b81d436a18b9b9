"""The `ge` logger, set up by ASCEND_GLOBAL_LOG_LEVEL and ASCEND_SLOG_PRINT_TO_STDOUT."""

from __future__ import annotations

import logging
import os
import sys
import warnings

LEVEL_VARIABLE = "ASCEND_GLOBAL_LOG_LEVEL"
_LEVELS = {"0": logging.DEBUG, "1": logging.INFO, "2": logging.WARNING, "3": logging.ERROR, "4": logging.CRITICAL + 1}

log = logging.getLogger("ge")


class _Console(logging.Handler):
    """Looks its stream up for each record, so that redirection works."""

    def emit(self, record: logging.LogRecord) -> None:
        to_stdout = os.environ.get("ASCEND_SLOG_PRINT_TO_STDOUT", "").strip() == "1"
        print(f"[{record.levelname}] GE: {record.getMessage()}", file=sys.stdout if to_stdout else sys.stderr)


_console = _Console()


def configure() -> None:
    """Apply the level variable. Without it, the logger is left to the application's own logging set-up."""
    setting = os.environ.get(LEVEL_VARIABLE, "").strip()
    if setting in _LEVELS:
        log.setLevel(_LEVELS[setting])
        log.addHandler(_console)
        return
    if setting:
        warnings.warn(f"{LEVEL_VARIABLE}={setting!r} is ignored: it must be 0 to 4", stacklevel=2)
    if _console in log.handlers:
        log.removeHandler(_console)
        log.setLevel(logging.NOTSET)
