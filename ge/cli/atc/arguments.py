"""The command line, read as gflags reads it, and the help text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from ge.options import flags
from ge.options.flags import FLAGS, Role
from ge.options.values import OptionError

_FLAG = re.compile(r"--?([A-Za-z][^=]*)(?:=(.*))?", re.DOTALL)
_WIDTH = 118
_COLUMN = 44

_USAGE = """\
Usage: atc --model=net.onnx --framework=5 --output=net --soc_version=Ascend910B1 [flags]
       atc --mode=1 --om=net.om --json=net.json

Converts an ONNX model into an offline model, which ge.load and acl run on this machine's CPU.
A flag is written --name=value, --name value or -name=value. If it is repeated, the last one counts."""


def wants_help(arguments: Sequence[str]) -> bool:
    return any(re.fullmatch("--?h(elp)?", argument.strip()) for argument in arguments)


def split(arguments: Sequence[str]) -> dict[str, str]:
    """The text of each flag's value, by its name in the table."""
    given: dict[str, str] = {}
    pending = list(reversed(arguments))
    while pending:
        # A space after a line's closing backslash makes a blank argument, or goes in front of the next.
        if (argument := pending.pop().lstrip()) in ("", "--"):
            continue
        if not (match := _FLAG.fullmatch(argument)):
            raise OptionError(f"{argument!r} is not a flag", "Write --name=value, and quote a value that has spaces.")
        flag, value = flags.find(match[1].strip()), match[2]
        if value is None and pending and not _FLAG.fullmatch(pending[-1].lstrip()):
            value = pending.pop()
        if value is None and not (flag.is_switch or flag.role is Role.HARMLESS):
            raise OptionError(f"--{flag.name} has no value", f"Write --{flag.name}={flag.form}.")
        given[flag.name] = "true" if value is None else value
    return given


def _help_lines() -> Iterator[str]:
    yield _USAGE
    for role in Role:
        listed = [flag for flag in FLAGS.values() if flag.role is role]
        yield f"\n{role.value}:"
        if role is Role.HARMLESS:
            yield textwrap.indent(textwrap.fill(" ".join(f"--{flag.name}" for flag in listed), _WIDTH - 2), "  ")
            continue
        for flag in listed:
            head = f"  --{flag.name}={flag.form}"
            if len(head) > _COLUMN - 2:
                yield head
                head = ""
            yield textwrap.fill(flag.help, _WIDTH, initial_indent=head.ljust(_COLUMN), subsequent_indent=" " * _COLUMN)


def help_text() -> str:
    return "\n".join(_help_lines())
