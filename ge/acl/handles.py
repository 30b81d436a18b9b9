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
    """An object that has a handle from its creation until `release`.

    One that belongs to a `context` is abandoned with it. Scripts release things in any order, so its handle is still
    good for that, but for nothing else.
    """

    noun: ClassVar[str]
    bad_handle: ClassVar[Code] = Code.BAD_PARAMETER
    context: Resource | None = None
    made_by = ""  # the call, if `finalize` is to warn that it was never released
    loss = ""  # why it was abandoned

    def __init__(self) -> None:
        self.handle = next(table.numbers)
        table.live[self.handle] = self

    @property
    def is_live(self) -> bool:
        return self.handle in table.live

    def release(self) -> None:
        table.live.pop(self.handle, None)

    def abandon(self, cause: str) -> None:
        self.loss = cause

    def usable(self) -> Self:
        if self.loss:
            raise AclError(f"{self.handle} names {self.noun} that is gone, since {self.loss}", Code.NO_CONTEXT)
        return self

    @classmethod
    def take_leaks(cls) -> list[str]:
        """The call that made each unreleased object. None is given twice."""
        calls = []
        for resource in cls.all():
            if resource.made_by:
                calls.append(resource.made_by)
                resource.made_by = ""
        return calls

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
