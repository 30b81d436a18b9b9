"""`python -m ge.cli` is the `ge` command."""

import sys

from ge.cli.main import main

sys.exit(main())
