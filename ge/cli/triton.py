"""`ge triton`: writing a model repository for Triton Inference Server, and serving it."""

from __future__ import annotations

import argparse
import os

from ge import loading
from ge.cli.model_flags import whole_number
from ge.graph.names import escaped
from ge.model import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    summary = "write an .om file into a model repository"
    adding = commands.add_parser("add", help=summary, description=summary)
    adding.add_argument("model", metavar="MODEL", help="an .om file")
    adding.add_argument("repository", metavar="REPOSITORY", help="a folder, which is made if it is missing")
    adding.add_argument("--name", help="the name that clients ask for (default: the file's)")
    for flag, least, default, summary in [
        ("--model_version", 1, 1, "the version's number (default: 1)"),
        ("--max_batch_size", 0, None, "the most rows in a run; 0 merges no requests (default: chosen for the model)"),
        ("--max_queue_delay_us", 0, 100, "how long a request waits for others to join it (default: 100)"),
        ("--instances", 1, 1, "processes that run the model, and share the CPUs (default: 1)"),
    ]:
        adding.add_argument(flag, type=whole_number(least, 2**31 - 1), default=default, metavar="N", help=summary)
    adding.set_defaults(run=add)
    summary = "start the server of the triton extra, on 127.0.0.1:8000"
    serving = commands.add_parser("serve", help=summary, description=summary)
    serving.add_argument("repository", metavar="REPOSITORY")
    serving.add_argument("flags", nargs=argparse.REMAINDER, help="tritonserver's own, such as --http-port=9000")
    serving.set_defaults(run=serve)


def add(arguments: argparse.Namespace) -> int:
    from ge.serving import triton_repository

    path, repository = files.as_path(arguments.model), files.as_path(arguments.repository)
    model = loading.load(path)
    model.refuse_strings("Triton's backend")
    name = path.stem if arguments.name is None else arguments.name
    folder = triton_repository.version_folder(repository, name, arguments.model_version)
    others = triton_repository.other_versions(folder)
    size, objection = triton_repository.choose_batching(model, arguments.max_batch_size, others)
    config = triton_repository.config(
        model, size, None if objection else arguments.max_queue_delay_us, arguments.instances
    )
    print(f"Wrote {triton_repository.write(model, folder, config)}")
    state = f"off, since {objection}" if objection else f"up to {size} rows" if size else "off"
    print(f"Dynamic batching: {escaped(state)}")
    if size and objection:
        print(f"A request may have up to {size} rows, and runs alone.")
    return 0


def serve(arguments: argparse.Namespace) -> int:
    from ge.serving import triton_server

    command, environment = triton_server.launch(files.as_path(arguments.repository), arguments.flags)
    with files.file_errors(command[0], "read"):
        os.execve(command[0], command, environment)
