"""Opening a library of passes, in such a way that a bad one is an error and a rebuilt one is never stale."""

from __future__ import annotations

import ctypes
import hashlib
import os
import signal
import struct
import subprocess
import sys
from typing import NoReturn

from ge.errors import FormatError

REBUILD = 'Run `source "$(ge set-env)"`, then build and install it again; or remove it.'

_CHECKSUM_MARK = b"ge-pass-sha256:"  # GePass.cmake appends it
_ELF_START = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_ELF_HEADER = struct.Struct("<40xQ12xH2x")  # where the sections' headers start, and their number
_SECTION = struct.Struct("<4xI16xQQ24x")  # its type, offset and size
_DYNAMIC_SYMBOLS, _SYMBOL_BYTES, _INFO_OFFSET = 11, 24, 4
_WEAK, _UNIQUE = 2, 10  # bindings, which are the high half of a symbol's info

_TRIAL = """
import ctypes, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
try:
    ctypes.CDLL(sys.argv[1])
except OSError as error:
    sys.exit(str(error).removeprefix(sys.argv[1] + ": "))
print("loaded")
"""


def open_library(contents: bytes) -> ctypes.CDLL:
    """Load a private copy, which stays for good. The file may then change, and the loader takes no two for the same."""
    image = _with_own_statics(contents)
    descriptor = os.memfd_create("ge_pass")  # it stays open, so no later copy has the same path
    try:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(image)
        _try_in_a_child(descriptor)
        return ctypes.CDLL(f"{os.path.realpath('/proc/self')}/fd/{descriptor}")  # a debugger has another "self"
    except BaseException:
        os.close(descriptor)
        raise


def _refuse(cause: str) -> NoReturn:
    raise FormatError(cause, REBUILD)


def _sections(contents: bytes) -> list[tuple[int, int, int]]:
    """The section headers of a file that is whole. Linkers put them last, so one that is cut short lacks some."""
    body, mark, checksum = contents.rpartition(_CHECKSUM_MARK)
    if mark and checksum != hashlib.sha256(body).hexdigest().encode():
        _refuse("it is damaged: its checksum is wrong")
    if len(contents) < _ELF_HEADER.size or not contents.startswith(_ELF_START):
        _refuse("it is damaged, or is no 64-bit shared library")
    start, count = _ELF_HEADER.unpack_from(contents)
    if (end := start + count * _SECTION.size) > len(contents):
        _refuse(f"it is damaged: it has {len(contents):,} bytes of {end:,}")
    return list(_SECTION.iter_unpack(contents[start:end]))


def _with_own_statics(contents: bytes) -> bytearray:
    """GCC marks inline functions' statics as unique in the process, so a new build would get the old one's values."""
    image = bytearray(contents)
    for kind, offset, size in _sections(contents):
        if kind == _DYNAMIC_SYMBOLS:
            infos = slice(offset + _INFO_OFFSET, offset + size, _SYMBOL_BYTES)
            image[infos] = bytes(_WEAK << 4 | info & 15 if info >> 4 == _UNIQUE else info for info in image[infos])
    return image


def _try_in_a_child(descriptor: int) -> None:
    """Damage, or a static initialiser that throws, ends the process that loads a library."""
    command = [sys.executable, "-I", "-S", "-c", _TRIAL, f"/proc/self/fd/{descriptor}"]
    trial = subprocess.run(command, pass_fds=[descriptor], stdin=subprocess.DEVNULL, capture_output=True)
    if trial.returncode or b"loaded" not in trial.stdout:
        ending = signal.strsignal(-trial.returncode) if trial.returncode < 0 else f"exit status {trial.returncode}"
        _refuse(f"it cannot be loaded: {' '.join(trial.stderr.decode(errors='replace').split())[-500:] or ending}")
