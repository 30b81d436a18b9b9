"""How the commands go on where standard output is narrow, and end when they are cut short."""

import io
import os
import sys

INTERRUPTED = 130  # as a shell reports Ctrl-C


def escape_output() -> None:
    """A path or a name need not fit the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_output() -> None:
    """Call this once the reader of standard output has gone, or Python's last flush fails again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
