"""The `ge` command: its subcommands, and how their errors are shown."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import metadata

from ge.cli import demo
from ge.errors import GEError

_INTERRUPTED = 130  # as a shell reports Ctrl-C


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ge", description="A graph compiler for NumPy-style code.")
    parser.add_argument("--version", action="version", version=f"ge {metadata.version('ge-jit')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    summary = "compile and run a built-in model, check it against NumPy, and show its report"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(run=lambda _: demo.run())
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    options = _parser().parse_args(arguments)
    try:
        return options.run(options)
    except GEError as error:
        error.source = None  # the user wrote no line of Python here
        print(f"ge: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
