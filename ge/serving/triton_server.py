"""Starting the Triton Inference Server that the `nvidia-pytriton` wheel contains, with this Python as its backend's."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import sysconfig
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from ge.errors import MissingFileError, UnsupportedError
from ge.model import files
from ge.serving.triton_backend import check_numpy
from ge.support import folders
from ge.support.imports import MissingExtraError

_DEFAULTS = {
    "--http-address": "127.0.0.1",
    "--grpc-address": "127.0.0.1",
    "--metrics-address": "127.0.0.1",
    "--allow-grpc": "false",
    "--allow-metrics": "false",
    "--allow-sagemaker": "false",
    "--allow-vertex-ai": "false",
}


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


def _installed() -> Path:
    try:
        return Path(str(metadata.distribution("nvidia-pytriton").locate_file("pytriton/tritonserver")))
    except metadata.PackageNotFoundError:
        raise MissingExtraError(
            "this needs the package nvidia-pytriton, which holds the server",
            'It pins NumPy 1, so use a new environment. In the folder of ge\'s source, run: pip install ".[triton]"',
        ) from None


def _backends(installed: Path) -> Path:
    """Make a folder of links that has this Python's stub beside the backend, where the server wants it."""
    python = sysconfig.get_python_version()
    stub = installed / "python_backend_stubs" / python / "triton_python_backend_stub"
    if not stub.exists():
        raise UnsupportedError(f"nvidia-pytriton has no backend for Python {python}", "Use an older Python.")
    folder = folders.cache() / "triton" / hashlib.sha256(os.fsencode(stub)).hexdigest()[:16]
    with files.file_errors(folder, "write"):
        (folder / "python").mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in [stub, *(installed / "backends/python").iterdir()]:
            with contextlib.suppress(FileExistsError):
                (folder / "python" / file.name).symlink_to(file)
    return folder


def launch(repository: Path, flags: Sequence[str]) -> Launch:
    """How to serve `repository`: over HTTP on loopback, unless `flags`, which are tritonserver's own, say otherwise."""
    installed = _installed()
    check_numpy()
    if not repository.is_dir():
        raise MissingFileError(f"{repository} is not a folder", "Write a repository with ge triton add.")
    defaults = {"--backend-directory": _backends(installed), **_DEFAULTS}
    given = {flag.partition("=")[0] for flag in flags}
    command = [str(installed / "bin/tritonserver"), f"--model-repository={repository.resolve()}"]
    command += [f"{flag}={value}" for flag, value in defaults.items() if flag not in given]
    # The stub embeds libpython, and takes its packages from the first Python on PATH.
    first = {"PATH": os.path.dirname(sys.executable), "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
    paths = {name: os.pathsep.join(filter(None, [path, os.environ.get(name)])) for name, path in first.items()}
    return Launch([*command, *flags], {**os.environ, **paths})
