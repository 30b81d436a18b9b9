"""A script that renders one chat template: a JSON request on standard input, and a JSON answer on standard output.

A template is a stranger's program. Jinja's sandbox keeps it from Python's objects, but not from looping for ever or
filling the memory, hence a process of its own, with limits. It does not import ge, so that it starts quickly.
"""

from __future__ import annotations

import contextlib
import json
import resource
import sys
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_MAX_BYTES = 1 << 30
_MAX_ADDED_CHARACTERS = 1 << 20


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """The `tojson` filter, without the escaping of HTML that Jinja's own does."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _render(template: str, variables: dict[str, Any]) -> str:
    extensions: list[Any] = ["jinja2.ext.loopcontrols", _Generation]
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda format: datetime.now().strftime(format))
    text = environment.from_string(template).render(variables)
    if len(text) > 2 * len(json.dumps(variables)) + _MAX_ADDED_CHARACTERS:
        _refuse(f"it gave {len(text)} characters")
    return text


def _main() -> None:
    request = json.load(sys.stdin)
    limits = {resource.RLIMIT_CPU: request["seconds"], resource.RLIMIT_AS: _MAX_BYTES, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError, OSError):  # it is lower already, or the system has no such limit
            resource.setrlimit(kind, (limit, limit))
    try:
        answer = {"text": _render(request["template"], request["variables"])}
    except Exception as error:  # whatever the template's expressions raise
        answer = {"error": f"{type(error).__name__}: {error}".removesuffix(": ")[:500]}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main()
