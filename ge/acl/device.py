"""The emulated devices: what the environment says of them, and the account of each one's memory."""

from __future__ import annotations

import functools
import os

from ge.acl.codes import AclError, Code
from ge.device.ascend import soc
from ge.errors import GEError
from ge.support import locks

MAX_COUNT = 64

_lookup = functools.cache(soc.lookup)  # so that it warns of a stand-in only once


def count() -> int:
    setting = os.environ.get("GE_DEVICE_COUNT", "").strip() or "1"
    if not (setting.isdecimal() and len(setting) < 10 and 1 <= int(setting) <= MAX_COUNT):
        raise AclError(f"GE_DEVICE_COUNT is {setting!r}, but must be from 1 to {MAX_COUNT}")
    return int(setting)


def check_id(device_id: int) -> None:
    present = count()
    if not 0 <= device_id < present:
        ids = "the only one is 0" if present == 1 else f"they are 0 to {present - 1}"
        enough = f"={device_id + 1}" if 0 <= device_id < MAX_COUNT else ""
        cause = f"there is no device {device_id}: {ids}. Set GE_DEVICE_COUNT{enough} to emulate more."
        raise AclError(cause, Code.BAD_DEVICE)


def shares_memory() -> bool:
    """Whether the script runs on the device's own CPU, as on a developer board, rather than on a host with a card."""
    setting = os.environ.get("GE_RUN_MODE", "").strip().lower()
    if setting not in ("", "host", "device"):
        raise AclError(f"GE_RUN_MODE is {setting!r}, but must be host or device")
    return setting == "device"


def chip() -> soc.Soc:
    try:
        return _lookup(os.environ.get("GE_SOC_VERSION") or soc.DEFAULT)
    except GEError as error:
        raise AclError(f"GE_SOC_VERSION: {error}") from None


class Device:
    """A device from its opening until its reset, and how much of its memory is in use."""

    def __init__(self, device_id: int) -> None:
        self.id = device_id
        self.users = 0  # calls of set_device that no reset_device has matched
        self.lock = locks.new()  # reentrant, since a script's __del__ may free memory on a thread that is allocating
        self._used = 0

    def free_bytes(self) -> int:
        return max(chip().memory_bytes - self._used, 0)

    def charge(self, nbytes: int) -> None:
        with self.lock:
            if nbytes > (free := self.free_bytes()):
                raise AclError(
                    f"out of device memory: {nbytes:,} bytes are needed, but {free:,} of the {chip().name}'s "
                    f"{chip().memory_bytes:,} are free on device {self.id}",
                    Code.OUT_OF_MEMORY,
                )
            self._used += nbytes

    def refund(self, nbytes: int) -> None:
        with self.lock:
            self._used -= nbytes
