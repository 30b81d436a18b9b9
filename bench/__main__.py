"""Time ge beside its peers, and print the ratio table.

usage: python -m bench [-k EXPRESSION] [--engines ge,numpy,jax,ort,single] [--rounds N] [other options of pytest]

    python -m bench -k "softmax and large" --engines ge,jax
    GE_NUM_THREADS=1 python -m bench --benchmark-json times.json
"""

import os
import subprocess
import sys
from pathlib import Path

from ge.device import host

# OpenBLAS, MKL, Accelerate and XLA size their pools as they load, hence a new process.
THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "PJRT_NPROC")


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(__doc__)
        return 0
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(host.thread_count()))
    command = [sys.executable, "-m", "pytest", str(Path(__file__).parent), "-q", "--tb=short", *arguments]
    return subprocess.call(command, env=environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
