"""`python -m ge.cli.atc` is the `atc` command."""

import sys

from ge.cli.atc import main

sys.exit(main())
