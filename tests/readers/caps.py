"""Caps on what this process may take from now on, beyond what it has."""

import math
import resource
import time
from pathlib import Path


def _cap(kind, most):
    resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def cap_memory(extra=1 << 30):
    """The data limit counts writable mappings, and not the address space that threads and libraries reserve."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmData"))
    _cap(resource.RLIMIT_DATA, int(line.split()[1]) * 1024 + extra)


def cap_time(seconds):
    _cap(resource.RLIMIT_CPU, math.ceil(time.process_time()) + seconds)
