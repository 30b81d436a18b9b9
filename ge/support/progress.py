"""Showing how far a compilation has come, on a terminal."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_terminal = threading.Lock()


def report(stage: str, done: int = 0, total: int = 1) -> None:
    if listener := _listener.get():
        listener(stage, done, total)


def _new_bar(stream: TextIO, title: str) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    stage = TextColumn("{task.fields[title]}{task.description:<18}", markup=False)
    bar = Progress(
        *(stage, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
        console=Console(file=stream),
        transient=True,
        redirect_stdout=stream is sys.stdout,
        redirect_stderr=stream is sys.stdout and sys.stderr.isatty(),
    )
    bar.add_task("Compiling", title=title)
    return bar


@contextmanager
def shown(stream: TextIO | None, title: str = "", after: float = 0.0) -> Iterator[None]:
    """Show the stages that are reported from `after` seconds on, if `stream` is a terminal. No trace is left."""
    # Only one bar at a time, since those of two threads would write over each other.
    if not stream or stream.closed or not stream.isatty() or not _terminal.acquire(blocking=False):
        yield
        return
    due, bar = time.monotonic() + after, None

    def show(stage: str, done: int, total: int) -> None:
        nonlocal bar
        if time.monotonic() >= due:
            bar = bar or stack.enter_context(_new_bar(stream, title))
            bar.update(bar.task_ids[0], description=stage, completed=done, total=total)

    with ExitStack() as stack:
        stack.callback(_terminal.release)
        stack.callback(_listener.reset, _listener.set(show))
        yield
