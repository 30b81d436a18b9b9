"""`python -m tests.fuzz.worker START STOP [KIND]` checks those seeds. Each gives its traceback, or null, as JSON."""

import faulthandler
import json
import sys
import traceback

from tests.fuzz.cases import check

if __name__ == "__main__":
    faulthandler.enable()
    for seed in range(*map(int, sys.argv[1:3])):
        try:
            check(seed, kind=next(iter(sys.argv[3:]), None))
            failure = None
        except Exception:
            failure = traceback.format_exc(limit=-4)
        print(json.dumps(failure), flush=True)
