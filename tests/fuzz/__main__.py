"""Compare random programs, with and without state, with NumPy, and random graphs with ONNX Runtime."""

import argparse
import faulthandler
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.fuzz import cases, holes
from tests.fuzz.campaign import Campaign

_FINDINGS = Path("build/fuzz")


def replay(seed, kind):
    faulthandler.enable()
    with tempfile.TemporaryDirectory(prefix="ge-fuzz-") as folder:
        os.environ["GE_CACHE_DIR"] = folder
        case = cases.generate(seed, kind or cases.kind_of(seed))
        print(case, flush=True)
        case.check()
    print(f"Seed {seed} passed.")


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="how long to run (default: 1)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed (default: random)")
    parser.add_argument("--cases", type=int, default=10**12, help="stop after this many")
    parser.add_argument("--kind", choices=cases.KINDS, help="only cases of this kind (default: the seed decides)")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes (default: 1)")
    parser.add_argument("--patience", type=float, default=300, help="seconds until a case has hung (default: 300)")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one case, and run it in this process")
    parser.add_argument("--coverage", type=Path, metavar="FILE", help="measure ge/codegen and ge/passes into this file")
    parser.add_argument("--findings", type=Path, default=_FINDINGS, help=f"for shrunk tests (default: {_FINDINGS})")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        return replay(arguments.replay, arguments.kind)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it counts, and cleans up
    print(f"Fuzzing from seed {arguments.seed}.", flush=True)
    start, seeds = time.monotonic(), range(arguments.seed, arguments.seed + arguments.cases)
    campaign = Campaign(seeds, arguments.minutes * 60, arguments.patience, arguments.kind, arguments.findings)
    if data := arguments.coverage and arguments.coverage.resolve():
        os.environ["COVERAGE_CORE"] = "sysmon"  # it costs next to nothing. Before Python 3.12, coverage.py traces.
        campaign.run(arguments.jobs, holes.measuring_python(data))
        print(holes.report(data))
    else:
        campaign.run(arguments.jobs)
    print(f"\nIn {(time.monotonic() - start) / 60:.1f} minutes, {campaign.summary()}")
    if campaign.failures:
        print("Failing seeds:", *sorted(campaign.failures))
    return bool(campaign.failures)


if __name__ == "__main__":
    sys.exit(main())
