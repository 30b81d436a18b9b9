"""Running seeds in worker processes until the time is up, whatever becomes of those processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz.settings import BLOCK, kind_of, thread_count

_ROOT = Path(__file__).parents[2]
_WORKER = (sys.executable, "-m", "tests.fuzz.worker")
_LAST_WORDS = 3000  # characters of a dead worker's standard error


class Campaign:
    """`patience` is the seconds after which a case counts as hung. Without a `kind`, each seed has its own."""

    def __init__(self, seeds, seconds, patience, worker=_WORKER, kind=None):
        self.counts, self.failures, self._kind = Counter(), {}, kind
        self._deadline, self._patience, self._worker = time.monotonic() + seconds, patience, worker
        starts = range(seeds.start - seeds.start % BLOCK, seeds.stop, BLOCK)
        self._blocks = (range(max(start, seeds.start), min(start + BLOCK, seeds.stop)) for start in starts)
        self._lock = threading.Lock()

    def run(self, jobs):
        with tempfile.TemporaryDirectory(prefix="ge-fuzz-") as folder, ThreadPoolExecutor(jobs) as threads:
            try:
                for job in [threads.submit(self._work, folder) for _ in range(jobs)]:
                    job.result()
            except KeyboardInterrupt:
                print("Stopping after the present cases.", flush=True)
            finally:
                self._deadline = 0

    def summary(self):
        kinds = Counter(self.failures.values())
        counts = ", ".join(f"{kind}: {count}" for kind, count in sorted(self.counts.items()))
        faults = f"{kinds['failed']} failed, {kinds['crashed']} crashed, {kinds['hung']} hung"
        return f"{self.counts.total()} cases ({counts}): {faults}"

    def _is_over(self):
        return time.monotonic() >= self._deadline

    def _work(self, folder):
        seeds = range(0)
        while not self._is_over():
            with self._lock:
                if not (seeds := seeds or next(self._blocks, None)):
                    return
            seeds = self._through_one_worker(seeds, folder)

    def _through_one_worker(self, seeds, folder):
        """Gives the seeds that it did not reach."""
        variables = {"GE_CACHE_DIR": folder, "TMPDIR": folder, "GE_NUM_THREADS": str(thread_count(seeds.start))}
        variables["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads spin
        command = [*self._worker, str(seeds.start), str(seeds.stop), *filter(None, [self._kind])]
        with (
            tempfile.TemporaryFile("w+", errors="replace") as errors,
            subprocess.Popen(  # in a group of its own, so that Ctrl-C does not look like a crash
                command,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=_ROOT,
                env=os.environ | variables,
                process_group=0,
            ) as worker,
        ):
            try:
                while seeds and not self._is_over():
                    seed, seeds = seeds[0], seeds[1:]
                    line, has_hung = self._next_line(worker)
                    if has_hung or not line:
                        status = worker.wait()
                        errors.seek(0)
                        details = f"{errors.read()[-_LAST_WORDS:]}\nThe worker's exit status was {status}.\n"
                        self._record(seed, "hung" if has_hung else "crashed", details)
                        break
                    self._record(seed, "failed", json.loads(line))
            finally:
                worker.kill()
        return seeds

    def _next_line(self, worker):
        has_hung = threading.Event()

        def abort():
            has_hung.set()
            worker.send_signal(signal.SIGABRT)  # it prints its threads' stacks

        timer = threading.Timer(self._patience, abort)
        timer.start()
        line = worker.stdout.readline()
        timer.cancel()
        timer.join()
        return line, has_hung.is_set()

    def _record(self, seed, kind, details):
        with self._lock:
            self.counts[self._kind or kind_of(seed)] += 1
            if details:
                self.failures[seed] = kind
                replay = f"python -m tests.fuzz --replay {seed}" + (f" --kind {self._kind}" if self._kind else "")
                print(f"\nSeed {seed} {kind}:\n{details}Replay: {replay}", flush=True)
            if self.counts.total() % 1000 == 0:
                print(self.summary(), flush=True)
