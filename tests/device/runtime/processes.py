"""Run a script in a new Python process."""

import contextlib
import os
import subprocess
import sys
import textwrap

_PRELUDE = "import os, sys, threading, time\nimport numpy as np\nimport ge\n"
_PATIENCE = 120  # seconds, after which a process counts as hung


@contextlib.contextmanager
def started(script, **variables):
    inherited = {k: v for k, v in os.environ.items() if k != "GE_NUM_THREADS" and not k.startswith("ASCEND_")}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(script)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def finished(child, status=0):
    """Its standard output and standard error."""
    output, errors = child.communicate(timeout=_PATIENCE)
    assert child.returncode == status, errors
    return output, errors


def output_of(script, **variables):
    with started(script, **variables) as child:
        return finished(child)[0].strip()
