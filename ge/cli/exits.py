"""How the commands end when they are cut short."""

import os
import sys

INTERRUPTED = 130  # as a shell reports Ctrl-C


def discard_output() -> None:
    """Call this once the reader of standard output has gone, or Python's last flush fails again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
