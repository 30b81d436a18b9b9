"""A profile as one HTML file that needs no other."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from string import Template
from typing import Any

_SCRIPTS = ("common.js", "plot.js", "charts.js", "table.js", "main.js")  # each uses those before it


def _asset(name: str) -> str:
    return (resources.files("ge.profiling") / "assets" / name).read_text(encoding="utf-8")


def render(profile: Mapping[str, Any]) -> str:
    """The page's HTML. The profile goes in only as JSON without a "<", and is shown as text, never markup."""
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        profile=json.dumps(profile, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
