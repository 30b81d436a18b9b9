"""Safe output for the commands: in any encoding, without control codes, and after the reader has gone."""

import io
import os
import sys

from ge.graph.names import escaped

INTERRUPTED = 130  # as a shell reports Ctrl-C


def escape_output() -> None:
    """Have standard output escape what its encoding lacks, as a path or a name may."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def harmless(message: str) -> str:
    """`message` with control codes escaped, so that the names in it cannot command the terminal."""
    return "\n".join(map(escaped, message.split("\n")))


def discard_output() -> None:
    """Send standard output nowhere once its reader has gone, or Python's last flush fails again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
