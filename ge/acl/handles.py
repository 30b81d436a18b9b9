"""The numbers by which scripts name our objects. None is zero or is given out twice, so a stale one is known."""

from __future__ import annotations

import itertools
from typing import ClassVar, Self

from ge.acl.codes import AclError, Code


class HandleTable:
    """The objects that have handles."""

    def __init__(self) -> None:
        self.numbers = itertools.count(0x10000)  # far from any index or count that is passed by mistake
        self.live: dict[int, Resource] = {}


table = HandleTable()


class Resource:
    """An object that has a handle from its creation until `release`."""

    noun: ClassVar[str]
    bad_handle: ClassVar[Code] = Code.BAD_PARAMETER

    def __init__(self) -> None:
        self.handle = next(table.numbers)
        table.live[self.handle] = self

    @property
    def is_live(self) -> bool:
        return self.handle in table.live

    def release(self) -> None:
        table.live.pop(self.handle, None)

    @classmethod
    def find(cls, handle: int) -> Self:
        found = table.live.get(handle)
        if isinstance(found, cls):
            return found
        if found is not None:
            raise AclError(f"{handle} names {found.noun}, where {cls.noun} is needed", cls.bad_handle)
        reason = "it was destroyed or never created" if handle else "it is null"
        raise AclError(f"{handle} does not name {cls.noun}: {reason}", cls.bad_handle)

    @classmethod
    def all(cls) -> list[Self]:
        return [resource for resource in table.live.copy().values() if isinstance(resource, cls)]
