"""What the rewriter tells the hooks of a branch, a loop or a jump. It passes through the code as plain constants."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Exit(enum.IntEnum):
    """How a path leaves the statements that it is in."""

    NONE = 0
    CONTINUE = 1
    DONE = 2  # the test of a `while` has failed
    BREAK = 3
    RETURN = 4


class Site(NamedTuple):
    """A branch or a loop in the source."""

    line: int
    number: int  # among those of its top-level statement
    dead: tuple[str, ...] = ()  # what it assigns, but nothing reads afterwards
    has_else: bool = False
    has_jumps: bool = False  # whether a step of the loop may end early
    ignores_items: bool = False  # whether the loop never reads its variable
