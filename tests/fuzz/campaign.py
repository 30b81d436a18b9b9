"""Running seeds in worker processes until the time is up, and shrinking those that fail."""

import contextlib
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.fuzz import cases
from tests.fuzz.shrinking import shrink, write_test
from tests.fuzz.worker import Failure, Worker

_SHRINKING_SECONDS = 60
_SHRINKING_PATIENCE = 20  # seconds; leaving out a statement can make a loop endless


class Campaign:
    """`patience` is the seconds after which a case counts as hung. Without a `kind`, each seed has its own.

    With a folder for `findings`, each failure is shrunk, and written there as a test.
    """

    def __init__(self, seeds, seconds, patience, kind=None, findings=None, check=cases.check):
        self.counts, self.failures = Counter(), {}
        self._seeds, self._deadline, self._patience = iter(seeds), time.monotonic() + seconds, patience
        self._kind, self._findings, self._check = kind, findings, check
        self._lock = threading.Lock()

    def run(self, jobs, python=(sys.executable,)):
        """The workers share a kernel cache that starts empty, so each kernel is emitted once."""
        with tempfile.TemporaryDirectory(prefix="ge-fuzz-") as folder, ThreadPoolExecutor(jobs) as threads:
            variables = {"GE_CACHE_DIR": folder, "TMPDIR": folder, "OPENBLAS_NUM_THREADS": "1"}  # idle threads spin
            try:
                for job in [threads.submit(self._work, Worker(variables, python)) for _ in range(jobs)]:
                    job.result()
            except KeyboardInterrupt:
                print("Stopping after the present cases.", flush=True)
            finally:
                self._deadline, self._findings = 0, None

    def summary(self):
        kinds = Counter(self.failures.values())
        counts = ", ".join(f"{kind}: {count}" for kind, count in sorted(self.counts.items()))
        faults = f"{kinds['failed']} failed, {kinds['crashed']} crashed, {kinds['hung']} hung"
        return f"{self.counts.total()} cases ({counts}): {faults}"

    def _work(self, worker):
        with contextlib.closing(worker):
            while time.monotonic() < self._deadline and (seed := next(self._seeds, None)) is not None:
                kind = self._kind or cases.kind_of(seed)
                failure = worker.call(self._patience, self._check, seed, kind)
                self._record(seed, kind, failure)
                if failure and failure.kind != "hung" and (folder := self._findings):
                    self._shrink(worker, seed, kind, failure, folder / f"test_{kind}_{seed}.py")

    def _record(self, seed, kind, failure):
        with self._lock:
            self.counts[kind] += 1
            if failure:
                self.failures[seed] = failure.kind
                replay = f"python -m tests.fuzz --replay {seed} --kind {kind}"
                print(f"\nSeed {seed} {failure.kind}:\n{failure.details}Replay: {replay}", flush=True)
            if self.counts.total() % 1000 == 0:
                print(self.summary(), flush=True)

    def _shrink(self, worker, seed, kind, failure, path):
        def still_fails(case):
            other = worker.call(_SHRINKING_PATIENCE, cases.Case.check, case)
            return other is not None and (other.kind, other.cause) == (failure.kind, failure.cause)

        case = worker.call(self._patience, cases.generate, seed, kind)
        if not isinstance(case, Failure):
            text = write_test(shrink(case, still_fails, _SHRINKING_SECONDS), path)
            print(f"\nSeed {seed}, shrunk to {path}:\n{text}", flush=True)
