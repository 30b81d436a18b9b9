"""The one emulated device: its SoC, and the account of its memory."""

from __future__ import annotations

import functools
import os

from ge.acl.codes import AclError, Code
from ge.device.ascend import soc
from ge.errors import GEError
from ge.support import locks

COUNT = 1

_lookup = functools.cache(soc.lookup)  # so that it warns of a stand-in only once


def check_id(device_id: int) -> None:
    if not 0 <= device_id < COUNT:
        raise AclError(f"there is no device {device_id}: the only one is 0", Code.BAD_DEVICE)


def chip() -> soc.Soc:
    try:
        return _lookup(os.environ.get("GE_SOC_VERSION") or soc.DEFAULT)
    except GEError as error:
        raise AclError(f"GE_SOC_VERSION: {error}") from None


class MemoryAccount:
    """How much of the device's memory is in use."""

    def __init__(self) -> None:
        self.lock = locks.new()  # reentrant, since a script's __del__ may free memory on a thread that is allocating
        self._used = 0

    def free_bytes(self) -> int:
        return max(chip().memory_bytes - self._used, 0)

    def charge(self, nbytes: int) -> None:
        with self.lock:
            if nbytes > (free := self.free_bytes()):
                raise AclError(
                    f"out of device memory: {nbytes:,} bytes are needed, but {free:,} of the {chip().name}'s "
                    f"{chip().memory_bytes:,} are free",
                    Code.OUT_OF_MEMORY,
                )
            self._used += nbytes

    def refund(self, nbytes: int) -> None:
        with self.lock:
            self._used -= nbytes


account = MemoryAccount()
