"""NumPy's functions, methods and indexing, written with GE ops. Importing this package makes them trace."""

from ge.support.imports import import_all

import_all(__name__)
