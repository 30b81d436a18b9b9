"""Where a handle's `__index__` is called from. `np.zeros` and `np.empty` give no other sign that they are the caller.

They convert their shape to ints before they look at `like=`, and if that fails, they replace the error with their own.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import NamedTuple


class CallSite(NamedTuple):
    code: CodeType
    offset: int


def calling_site() -> CallSite:
    """The instruction that led to the function that asks."""
    frame = sys._getframe(2)
    return CallSite(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def passes_like(site: CallSite) -> bool:
    """Whether the instruction is a call that has the keyword `like`."""
    *earlier, call = (step for step in dis.get_instructions(site.code) if step.offset <= site.offset)
    names = next((step for step in reversed(earlier) if step.opname not in ("PRECALL", "EXTENDED_ARG")), None)
    # The keywords are a constant tuple, which KW_NAMES gives before Python 3.13, and LOAD_CONST since then.
    if names is None or names.arg is None or names.opname != ("LOAD_CONST" if call.opname == "CALL_KW" else "KW_NAMES"):
        return False
    return "like" in site.code.co_consts[names.arg]
