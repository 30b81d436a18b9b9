"""`python -m tests.fuzz.worker START STOP` checks those seeds. Each gives a line of JSON: its traceback, or null."""

import faulthandler
import json
import sys
import traceback

from tests.fuzz.cases import check

if __name__ == "__main__":
    faulthandler.enable()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
            failure = None
        except Exception:
            failure = traceback.format_exc(limit=-4)
        print(json.dumps(failure), flush=True)
