"""The `ge` command: its subcommands, and how their errors are shown."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import metadata

from ge.cli import cache, chat, compare, demo, exits, gen_es, inspect, profile, run, set_env, triton
from ge.errors import GEError

_UNREAD = 141  # as a shell reports a closed pipe
_COMMANDS = {
    "run": (run, "run an .om file on this CPU, and time it"),
    "inspect": (inspect, "show a model's inputs, outputs, options, ops, tasks and memory"),
    "profile": (profile, "show where a model's time and memory go, here, as a page and as a trace for Perfetto"),
    "compare": (compare, "run a model in two precisions, and show each layer's error and the first overflow"),
    "cache": (cache, "show how much the cache of compiled models and kernels holds, or clear it"),
    "chat": (chat, "talk to a Llama, Qwen2 or Qwen3 model, given as a Hugging Face name or a folder"),
    "gen-es": (gen_es, "build a wheel, imported as es_all, of ge's ops and your custom ones"),
    "set-env": (set_env, "set up the SDK for C++ passes, and print the path of its set_env.sh"),
    "triton": (triton, "write a model repository for Triton Inference Server, or serve one"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ge", description="A graph compiler for NumPy-style code.")
    parser.add_argument("--version", action="version", version=f"ge {metadata.version('ge-jit')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    summary = "compile and run a built-in model, check it against NumPy, and show its report"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(run=lambda _: demo.run())
    for name, (module, summary) in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return _run(_parser(), arguments)


def ais_bench(arguments: Sequence[str] | None = None) -> int:
    """`python -m ais_bench`."""
    parser = argparse.ArgumentParser(prog="ais_bench", description="run an .om file on this CPU, and time it")
    run.add_arguments(parser, is_on_device=True)
    return _run(parser, arguments)


def _run(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    exits.escape_output()
    options = parser.parse_args(arguments)
    try:
        status = options.run(options)
        sys.stdout.flush()
        return status
    except GEError as error:
        error.source = None  # the user wrote no line of Python here
        print(exits.harmless(f"{parser.prog}: error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except BrokenPipeError:
        exits.discard_output()
        return _UNREAD
