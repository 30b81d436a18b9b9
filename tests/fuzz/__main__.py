"""Compare random programs, with and without state, with NumPy, and random graphs with ONNX Runtime."""

import argparse
import faulthandler
import os
import random
import signal
import sys
import tempfile
import time

from tests.fuzz.campaign import Campaign
from tests.fuzz.cases import KINDS, check
from tests.fuzz.settings import thread_count


def replay(seed, kind):
    faulthandler.enable()
    with tempfile.TemporaryDirectory(prefix="ge-fuzz-") as folder:
        os.environ.update(GE_CACHE_DIR=folder, GE_NUM_THREADS=str(thread_count(seed)))
        check(seed, lambda text: print(text, flush=True), kind)
    print(f"Seed {seed} passed on {thread_count(seed)} threads.")


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="how long to run (default: 1)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed (default: random)")
    parser.add_argument("--cases", type=int, default=10**12, help="stop after this many")
    parser.add_argument("--kind", choices=KINDS, help="only cases of this kind (default: the seed decides)")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes (default: 1)")
    parser.add_argument("--patience", type=float, default=300, help="seconds until a case has hung (default: 300)")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one case, and run it in this process")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        return replay(arguments.replay, arguments.kind)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it counts, and cleans up
    print(f"Fuzzing from seed {arguments.seed}.", flush=True)
    start, seeds = time.monotonic(), range(arguments.seed, arguments.seed + arguments.cases)
    campaign = Campaign(seeds, arguments.minutes * 60, arguments.patience, kind=arguments.kind)
    campaign.run(arguments.jobs)
    print(f"\nIn {(time.monotonic() - start) / 60:.1f} minutes, {campaign.summary()}")
    if campaign.failures:
        print("Failing seeds:", *sorted(campaign.failures))
    return bool(campaign.failures)


if __name__ == "__main__":
    sys.exit(main())
