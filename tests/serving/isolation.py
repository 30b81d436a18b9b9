"""Servers run only in a network namespace that has nothing but loopback. Ray probes cloud addresses as it starts.

As a script, this is what runs first within the namespace.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
REQUIRED = "GE_REQUIRE_SERVERS"

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def check_isolated():
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"this runs only where loopback is the only interface, and there are {interfaces}")


def unavailable(reason):
    import pytest

    if os.environ.get(REQUIRED):
        pytest.fail(f"{REQUIRED} is set, but {reason}", pytrace=False)
    pytest.skip(reason)


def isolated(*command):
    """The processes get a namespace too, so that none outlives the command."""
    user = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user, "--net", "--pid", "--mount-proc", "--kill-child"]
    return [*unshare, sys.executable, __file__, *map(str, command)]


def run_isolated(*command, folder, **variables):
    try:
        probe = subprocess.run(isolated("true"), capture_output=True, text=True, timeout=60)
    except OSError as error:
        unavailable(f"a network namespace cannot be made: {error}")
    if probe.returncode:
        unavailable(f"a network namespace cannot be made: {probe.stderr.strip()}")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    subprocess.run(isolated(*command), cwd=folder, env=environment, check=True, timeout=900)


if __name__ == "__main__":
    check_isolated()
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    sys.exit(subprocess.run(sys.argv[1:]).returncode)
