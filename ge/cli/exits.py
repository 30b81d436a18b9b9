"""How the commands go on where standard output is narrow, and end when they are cut short."""

import io
import os
import sys

from ge.graph.names import escaped

INTERRUPTED = 130  # as a shell reports Ctrl-C


def escape_output() -> None:
    """A path or a name need not fit the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def harmless(message: str) -> str:
    """The names in a message must not command the terminal."""
    return "\n".join(map(escaped, message.split("\n")))


def discard_output() -> None:
    """Call this once the reader of standard output has gone, or Python's last flush fails again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
