"""`ge set-env`: sets up the folder that C++ passes are built against and installed in."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from pathlib import Path

from ge.model import files
from ge.support import folders

_SDK = Path(__file__).parents[1] / "sdk"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from ge.es_api import cpp_headers  # it imports every op

    home = folders.ascend_home()
    contents = {
        **{str(path.relative_to(_SDK)): path.read_bytes() for path in _SDK.rglob("*") if path.is_file()},
        **{f"include/ge/{name}": text.encode() for name, text in cpp_headers.texts().items()},
        "python.txt": os.fsencode(sys.executable),
        "set_env.sh": os.fsencode(f"export ASCEND_HOME_PATH={shlex.quote(str(home))}\n"),
    }
    with files.file_errors(home, "write"):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # what is in it gets run
        for name, data in contents.items():
            if not (path := home / name).exists() or path.read_bytes() != data:  # or make would build everything again
                files.make_folder(path.parent)
                files.write_atomically(path, [data])
    print(home / "set_env.sh")
    return 0
