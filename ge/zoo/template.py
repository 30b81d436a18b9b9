"""A checkpoint's chat template, which turns a conversation into the text that the model was trained on."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ge.errors import ArgumentError, FormatError
from ge.support.imports import require
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.settings import Settings

_CPU_SECONDS = 3
_SANDBOX = Path(__file__).with_name("sandbox.py")
_REASONING = ("reasoning_content", "thinking", "reasoning")  # the names under which a message may hold it


def read_template(checkpoint: Checkpoint, options: Settings, has_tools: bool) -> str | None:
    """The template named `default`, or `tool_use` if there are tools. Template files replace those in `options`."""
    places = [("default", "chat_template.jinja")]
    places += [(name, f"additional_chat_templates/{name}.jinja") for name in ("default", "tool_use")]
    named: Any = {name: checkpoint.text(file) for name, file in places if checkpoint.find(file)}
    named = named or options.values.get("chat_template")
    if isinstance(named, str | None):
        return named
    if isinstance(named, list):
        named = {str(item.get("name")): item.get("template") for item in named if isinstance(item, dict)}
    if isinstance(named, dict):
        template = named.get("tool_use" if has_tools and "tool_use" in named else "default")
        if isinstance(template, str):
            return template
    cause = f"the chat_template of {checkpoint.name} is neither a string nor a set with a template named default"
    raise FormatError(cause, "Put the template to use in chat_template.jinja.")


def normalized(message: Any) -> dict[str, Any]:
    """A message as templates expect it: without null fields, and with its reasoning under both usual names."""
    if not isinstance(message, Mapping):
        raise ArgumentError(f"a message is {message!r:.60}", "Each must be a dict with a role and a content.")
    fields = {key: value for key, value in message.items() if value is not None}
    for key in _REASONING:
        if key in fields:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields


def render(template: str, variables: Mapping[str, Any], model: str) -> str:
    require("jinja2", "chat")
    try:
        request = json.dumps({"template": template, "variables": variables, "seconds": _CPU_SECONDS})
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"messages and template variables must be plain JSON data: {error}") from None
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
    done = subprocess.run(
        [sys.executable, "-P", _SANDBOX], input=request.encode(), capture_output=True, env=environment
    )
    if done.returncode < 0:
        answer = {"error": f"it was stopped, and may take at most {_CPU_SECONDS} s"}
    elif done.returncode:
        answer = {"error": done.stderr.decode(errors="replace").strip().rpartition("\n")[2]}
    else:
        answer = json.loads(done.stdout)
    if "error" in answer:
        raise FormatError(f"the chat template of {model} failed: {answer['error']}")
    return answer["text"]
