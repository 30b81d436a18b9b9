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
from ge.extras import require
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.settings import Settings

_CPU_SECONDS = 3
_SANDBOX = Path(__file__).with_name("sandbox.py")


def read_template(checkpoint: Checkpoint, tokenizer_config: Settings) -> str | None:
    if checkpoint.find("chat_template.jinja"):
        return checkpoint.text("chat_template.jinja")
    template = tokenizer_config.values.get("chat_template")
    if isinstance(template, list):  # named ones, the others of which are for tools or documents
        named = (item for item in template if isinstance(item, dict) and item.get("name") == "default")
        template = next(named, {}).get("template", template)
    if not isinstance(template, str | None):
        raise tokenizer_config.invalid("chat_template", "a string, or a list with a template named default")
    return template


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
