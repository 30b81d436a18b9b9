"""What `atc` shows while it works: log records, and a progress bar on a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ge.support import log as logging

_VARIABLE = "ASCEND_GLOBAL_LOG_LEVEL"
_LEVELS = ("debug", "info", "warning", "error", "null")  # in the order of the variable's numbers


@contextmanager
def log_level(name: str | None) -> Iterator[None]:
    """Let `--log` take the place of the variable, which the compiler reads at each build."""
    before = os.environ.get(_VARIABLE)
    if name or not before:
        os.environ[_VARIABLE] = str(_LEVELS.index(name or "warning"))
    logging.configure()
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)
        os.environ.update({} if before is None else {_VARIABLE: before})
        logging.configure()


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the stages that are reported to `ge.support.log.progress`. The bar leaves nothing behind."""
    if not sys.stdout.isatty():
        yield
        return
    columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, transient=True, redirect_stderr=sys.stderr.isatty()) as bar:
        task = bar.add_task("")

        def show(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)

        token = logging.progress.set(show)
        try:
            yield
        finally:
            logging.progress.reset(token)
