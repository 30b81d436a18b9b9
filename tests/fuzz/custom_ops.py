"""A user's own loop, for programs to call among NumPy's functions."""

import ge


@ge.custom_kernel
def RunningCount(x, y, *, above=0):
    count = 0
    for i in range(len(x)):
        count += x[i] > above
        y[i] = count % 100
