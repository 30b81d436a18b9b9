"""Stand-ins for all that outlives a call. What a trace reads through them it guards, and what it writes it replays.

Each module registers its kinds of value with `stand_in`, so importing this package makes them all known.
"""

from ge.support.imports import import_all

import_all(__name__)
