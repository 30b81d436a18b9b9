"""The `atc` and `pyatc` commands: the fixed messages and exit statuses around one of the modes."""

from __future__ import annotations

import atexit
import gc
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from ge.cli import exits
from ge.cli.atc import arguments as command_line
from ge.cli.atc.display import log_level
from ge.cli.atc.modes import MODES, error_code, frontend
from ge.errors import GEError, UnsupportedError
from ge.options import flags
from ge.options.flags import FLAGS, Role
from ge.support.log import log

START = "ATC start working now, please wait for a moment."
SUCCESS = "ATC run success, welcome to the next use."
FAILURE = "ATC run failed, Please check the detail log, Try 'atc --help' for more information"

_OWN_ROLES = (Role.COMMAND, Role.SETTING)
_FAILED = 255
_YOUNG_OBJECTS = 1_000_000  # more than most conversions make. At the default of 700, collecting takes a tenth of one.


def _parse(arguments: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The command's own flags, parsed, and the text of the model's options."""
    given = {name: text for name, text in command_line.split(arguments).items() if not flags.is_unset(text)}
    return {name: FLAGS[name].parse(given.pop(name)) for name in list(given) if FLAGS[name].role in _OWN_ROLES}, given


def _run(arguments: Sequence[str]) -> None:
    with error_code("E10001"):
        own, given = _parse(arguments)
    with log_level(own.get("log")):
        with error_code("E10001"):
            options = frontend(own).options(given)
        try:
            MODES[own.get("mode", "0")](own, options)
        except Exception:
            log.debug("%s", traceback.format_exc())
            raise


def _detail(error: BaseException) -> str:
    """The line `<code>: <detail>`."""
    if isinstance(error, KeyboardInterrupt):
        return "E19999: interrupted."
    if not isinstance(error, GEError):
        return f"E19999: internal error, {type(error).__name__}: {error}. --log=debug shows where."
    code = getattr(error, "code", "EZ3002" if isinstance(error, UnsupportedError) else "E10003")
    return f"{code}: {error.headline.removesuffix('.')}. {error.remedy}".rstrip()


def _report(arguments: Sequence[str]) -> int:
    if command_line.wants_help(arguments):
        print(command_line.help_text(), flush=True)
        return 0
    print(START, flush=True)
    try:
        _run(arguments)
    except BrokenPipeError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        print(FAILURE, exits.harmless(_detail(error)), sep="\n", flush=True)
        return exits.INTERRUPTED if isinstance(error, KeyboardInterrupt) else _FAILED
    print(SUCCESS, flush=True)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    exits.escape_output()
    if arguments is None:  # the process is ours
        gc.set_threshold(_YOUNG_OBJECTS)
        atexit.register(gc.freeze)  # or Python would take every graph apart on its way out
    try:
        return _report(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        exits.discard_output()
        return _FAILED
