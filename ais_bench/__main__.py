"""`python -m ais_bench` is `ge run` on an emulated device."""

import sys

from ge.cli.main import ais_bench

sys.exit(ais_bench())
