"""`ge gen-es`: an installable `es_all` that has the user's custom ops beside ge's own."""

from __future__ import annotations

import argparse
import shlex

from ge.model import files
from ge.support import plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = f".py files or folders that define ops (default: those of {plugins.VARIABLE})"
    parser.add_argument("plugins", nargs="*", metavar="PLUGIN", help=summary)
    parser.add_argument("--output", "-o", default="dist", metavar="FOLDER", help="where to write it (default: dist)")
    summary = "give it the version 1.0.0 and no dependency, for pip install --target"
    parser.add_argument("--for-target", action="store_true", help=summary)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from ge.es_api import wheel  # the other commands have no use for zipfile

    folder = files.as_path(arguments.output)
    built = wheel.build(plugins.listed_files(arguments.plugins), arguments.for_target)
    files.make_folder(folder)
    files.write_atomically(folder / built.file_name, [built.contents])
    print(f"Custom ops: {', '.join(built.ops) or 'none'}")
    target = "--upgrade --target FOLDER " if arguments.for_target else ""
    print(f"Install it with: pip install {target}{shlex.quote(str(folder / built.file_name))}")
    return 0
