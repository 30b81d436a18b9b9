"""A process that makes the calls that it is sent, so that a crash or a hang costs only that call."""

import contextlib
import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[2]
_LAST_WORDS = 3000  # characters of a dead worker's standard error
_MOST_CALLS = 2000  # of one process, since loaded code and sources add up


class Failure(NamedTuple):
    kind: str  # failed, crashed or hung
    cause: str  # the same for failures that look alike
    details: str


class Worker:
    """`python` is the command that runs a module. The process starts with the first call, and again after its death."""

    def __init__(self, variables, python=(sys.executable,)):
        self._command, self._variables = [*python, "-m", "tests.fuzz.worker"], os.environ | variables
        self._process, self._calls, self._owned = None, 0, contextlib.ExitStack()

    def _start(self):
        self._errors = self._owned.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        # In a group of its own, so that Ctrl-C does not look like a crash
        process = subprocess.Popen(self._command, cwd=_ROOT, env=self._variables, process_group=0, **pipes)
        self._process, self._calls = self._owned.enter_context(process), 0

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self._owned.close()
        self._process = None

    def call(self, patience, function, *arguments):
        """The result of `function`, or a `Failure`. `patience` is the seconds after which it counts as hung."""
        if self._process is None or self._calls == _MOST_CALLS:
            self.close()
            self._start()
        process, has_hung = self._process, threading.Event()
        self._calls += 1

        def abort():
            has_hung.set()
            process.send_signal(signal.SIGABRT)  # it prints its threads' stacks

        (timer := threading.Timer(patience, abort)).start()
        try:
            with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
                _send((function, arguments), process.stdin)
                result, failure = pickle.load(process.stdout)
                if not has_hung.is_set():
                    return Failure("failed", *failure) if failure else result
        finally:
            timer.cancel()
        status = f"The worker's exit status was {process.wait()}.\n"
        self._errors.seek(0)
        details = f"{self._errors.read()[-_LAST_WORDS:]}\n{status}"
        self.close()
        return Failure("hung" if has_hung.is_set() else "crashed", status, details)


def _send(message, pipe):
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve(requests, answers):
    while requests.peek(1):
        function, arguments = pickle.load(requests)
        if not gc.get_freeze_count():
            gc.freeze()  # what was just imported, or each full collection would go through all of it
        try:
            answer = function(*arguments), None
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's failures are no Exceptions
            place = traceback.extract_tb(error.__traceback__)[-1]
            answer = None, (f"{type(error).__name__} in {place.name}", traceback.format_exc(limit=-4))
        _send(answer, answers)


if __name__ == "__main__":
    faulthandler.enable()
    with open(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # what a case prints must not get among the answers
        _serve(sys.stdin.buffer, pipe)
