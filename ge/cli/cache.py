"""`ge cache`: what the cache of compiled models and kernels holds, and clearing it."""

from __future__ import annotations

import argparse

from ge.cli import exits, units
from ge.model.files import file_errors
from ge.support import disk_cache, folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="default: show")
    parser.add_argument("--only", choices=disk_cache.KINDS, help="leave the other kind out")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    root, kinds = folders.cache(), [arguments.only] if arguments.only else disk_cache.KINDS
    print(exits.harmless(f"{root} holds at most {units.size(disk_cache.capacity())}"))
    for kind in kinds:
        with file_errors(root / kind, "read"):
            sizes = [entry.nbytes for entry in disk_cache.entries(root, [kind])]
        line = f"{kind}: {len(sizes):,} file{'' if len(sizes) == 1 else 's'}, {units.size(sum(sizes))}"
        if arguments.action == "clear":
            with file_errors(root / kind, "write"):
                disk_cache.clear([kind])
            line += ", deleted"
        print(line)
    return 0
