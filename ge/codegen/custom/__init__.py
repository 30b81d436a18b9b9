"""Users' own loops, compiled by Numba into portable code."""
