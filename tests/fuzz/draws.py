"""What both generators share: seeded choices, and sizes that differ from call to call."""

import contextlib
import random
import warnings
from dataclasses import dataclass

import numpy as np


class Unsuitable(Exception):
    """The step is invalid, or its result could not be judged."""


def require(condition):
    if not condition:
        raise Unsuitable


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def describe(x):
    return f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x)


@dataclass(eq=False)
class Named:
    """A value of a case, as the oracle computes it."""

    name: str
    arrays: list  # one for each call

    def __str__(self):
        return self.name

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def ndim(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """For each axis, its size in each call."""
        return tuple(zip(*(array.shape for array in self.arrays), strict=True))


class Draws:
    """A size is a tuple with a number for each call. `symbols` names those that inputs may have and that vary."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.call_count, self.symbols = 1, {}

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, options):
        require(options)
        return self.random.choice(options)

    def around(self, *centres):
        """A size on or near one of `centres`, so that every tail occurs."""
        centre = self.choice(centres)
        return centre if self.chance(0.4) else max(1, centre + self.random.randint(-centre // 4, centre // 4 + 1))

    def axis(self, x):
        return self.random.randrange(-x.ndim, x.ndim)

    def fixed(self, size):
        return (size,) * self.call_count

    def is_fixed(self, size):
        return len(set(size)) == 1

    def symbolic_axes(self, shape):
        return {axis: self.symbols[size] for axis, size in enumerate(shape) if size in self.symbols}

    def grow(self, steps, count):
        """Take `count` steps, each drawn by its weight in `steps`. An unsuitable one does not count."""
        for step in self.random.choices(list(steps), list(steps.values()), k=count * 20):
            with contextlib.suppress(Unsuitable):
                step(self)
                count -= 1
            if count == 0:
                return
