"""The one emulated device: its SoC, and the account of its memory."""

from __future__ import annotations

import functools
import os

from ge.acl.codes import AclError, Code
from ge.device.ascend import soc
from ge.errors import GEError
from ge.support import locks

COUNT = 1

lock = locks.new()  # a script's __del__ may free memory on a thread that is allocating
_used = 0
_lookup = functools.cache(soc.lookup)  # so that it warns of a stand-in only once


def check_id(device_id: int) -> None:
    if not 0 <= device_id < COUNT:
        raise AclError(f"there is no device {device_id}: the only one is 0", Code.BAD_DEVICE)


def chip() -> soc.Soc:
    try:
        return _lookup(os.environ.get("GE_SOC_VERSION") or soc.DEFAULT)
    except GEError as error:
        raise AclError(f"GE_SOC_VERSION: {error}") from None


def free_bytes() -> int:
    return max(chip().memory_bytes - _used, 0)


def charge(nbytes: int) -> None:
    global _used
    with lock:
        if nbytes > (free := free_bytes()):
            raise AclError(
                f"out of device memory: {nbytes:,} bytes are needed, but {free:,} of the {chip().name}'s "
                f"{chip().memory_bytes:,} are free",
                Code.OUT_OF_MEMORY,
            )
        _used += nbytes


def refund(nbytes: int) -> None:
    global _used
    with lock:
        _used -= nbytes
