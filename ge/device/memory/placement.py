"""The search that gives buffers their offsets, so that no two that conflict share an address.

Placing the largest buffer first often reaches the lower bound. Where it does not, short attempts try to fit everything
under a ceiling. Each stacks the buffers from the bottom up, and watches *cliques*: sets of buffers that all conflict,
such as those live at one moment. A clique whose remaining buffers no longer fit under the ceiling is a dead end. The
attempt then takes back only the placement to blame and what lies on it (dynamic backtracking), so a dead end in one
layer of a network costs nothing in the others. Cliques that often fail are served first, in later attempts too.

Every choice comes from integers, IEEE arithmetic and `Random.random`, which are the same on every host and version.
"""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import random
import reprlib
import time
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from ge.errors import ArgumentError

_Conflicts = Sequence[Sequence[int]]
_Spend = Callable[[float], bool]  # takes some steps from the budget, and says whether any of it remains
_Bound = tuple[int, Collection[int]]  # the lowest offset open to a buffer, and the placed buffers that make it so

_PLACED = 1 << 61  # stands for a placed buffer's bound: above every real one, with room to add a size
_MEMBERS_IN_A_STEP = 8000  # a step is one placement, which takes as long as a scan of this many clique members


def place(sizes: Sequence[int], conflicts: _Conflicts, lower_bound: int, steps: int | None = None) -> list[int]:
    """An offset for each buffer. Each is a sum of sizes, and so as aligned as they are.

    `conflicts[a]` lists the buffers that `a` may not overlap, and is symmetric. The search does best with buffers
    numbered in order of first use. It ends when the height reaches `lower_bound`, or after `steps`.
    A step is about one placement. The default suits compilation: some thousands, or enough for one attempt.
    """
    count = len(sizes)
    left: float = min(count * count // 3, max(1500, count * 3 // 2)) if steps is None else steps

    def spend(cost: float) -> bool:
        nonlocal left
        left -= cost
        return left > 0

    return _search(sizes, conflicts, lower_bound, spend)


def plan_offsets(buffers: Iterable[Sequence[int]], seconds: float | None = None) -> list[int]:
    """An offset for each `(start, end, size)`, where a buffer lives from `start` up to, but not including, `end`.

    The search ends when its height is the peak of live bytes, or after `seconds`. Without `seconds` it takes the few
    steps that compilation allows it, and always gives the same offsets.
    """
    began = time.monotonic()
    if seconds is not None and not (isinstance(seconds, numbers.Real) and 0 <= seconds < math.inf):
        raise ArgumentError(f"seconds must be a finite number that is not negative, or None, not {seconds!r}")
    triples = _checked_triples(buffers)
    order = sorted((item for item, (start, end, _) in enumerate(triples) if start < end), key=triples.__getitem__)
    starts, ends, sizes = ([triples[item][field] for item in order] for field in range(3))
    conflicts: list[list[int]] = []
    live: list[int] = []
    lower_bound = 0
    for item, start in enumerate(starts):
        live = [other for other in live if ends[other] > start]
        conflicts.append(live.copy())
        for other in live:
            conflicts[other].append(item)
        live.append(item)
        lower_bound = max(lower_bound, sum(sizes[other] for other in live))
    if seconds is None:
        found = place(sizes, conflicts, lower_bound)
    else:
        found = _search(sizes, conflicts, lower_bound, lambda _: time.monotonic() - began < seconds)
    offsets = dict(zip(order, found, strict=True))
    return [offsets.get(item, 0) for item in range(len(triples))]


def _checked_triples(buffers: Iterable[Sequence[int]]) -> list[tuple[int, int, int]]:
    try:
        listed = list(buffers)
    except TypeError:
        raise ArgumentError(f"buffers must be a list of (start, end, size), not {reprlib.repr(buffers)}") from None
    triples = []
    for item, buffer in enumerate(listed):
        try:
            start, end, size = map(operator.index, buffer)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"buffer {item} must be three integers (start, end, size), not {reprlib.repr(buffer)}"
            ) from None
        if end < start:
            raise ArgumentError(f"buffer {item} ends at {end}, before its start at {start}")
        if size < 0:
            raise ArgumentError(f"buffer {item} has the negative size {size}")
        triples.append((start, end, size))
    return triples


def _search(sizes: Sequence[int], conflicts: _Conflicts, lower_bound: int, spend: _Spend) -> list[int]:
    if not all(sizes):
        conflicts = [[b for b in others if sizes[a] and sizes[b]] for a, others in enumerate(conflicts)]
    unit = math.gcd(*sizes) or 1
    sizes, lower_bound = [int(size) // unit for size in sizes], -(-int(lower_bound) // unit)
    offsets, height = _first_fit(sizes, conflicts, [-size for size in sizes])
    if lower_bound < height and sum(sizes) < _PLACED and spend(0):
        problem, generator = _Problem(sizes, conflicts, _cliques(sizes, conflicts, spend)), random.Random(0)
        lower_bound = max(lower_bound, int(problem.loads.max()))
        patience = 4
        # The bound may be out of reach, so the ceiling rises by eighths of the gap, and often begins well above it.
        first_eighth = itertools.cycle((0, 4, 0, 6))
        while lower_bound < height and spend(1 + len(sizes) / 100):
            ceilings = {lower_bound + (height - lower_bound) * eighth // 8 for eighth in range(next(first_eighth), 8)}
            if found := _Attempt(problem, generator).run(sorted(ceilings), patience, spend):
                offsets, height = _first_fit(sizes, conflicts, found)  # in this order, buffers can only sink
            patience = min(2 * patience, 32)  # a short budget needs an early result
            problem.failures = 0.7 * problem.failures + 0.3
    return [offset * unit for offset in offsets]


def _first_fit(sizes: Sequence[int], conflicts: _Conflicts, turns: Sequence[int]) -> tuple[list[int], int]:
    """The offsets and the height when each buffer, in its turn, takes the lowest gap that holds it."""
    extents: dict[int, tuple[int, int]] = {}
    for item in sorted(range(len(sizes)), key=turns.__getitem__):
        offset, size = 0, sizes[item]
        for bottom, top in sorted([extents[other] for other in conflicts[item] if other in extents]):
            if bottom - offset >= size:
                break
            if top > offset:
                offset = top
        extents[item] = offset, offset + size
    return [extents[item][0] for item in range(len(sizes))], max((top for _, top in extents.values()), default=0)


def _cliques(sizes: Sequence[int], conflicts: _Conflicts, spend: _Spend) -> list[list[int]]:
    """Heavy cliques that between them hold every buffer. For intervals they are all the maximal ones."""
    neighbours = [set(others) for others in conflicts]

    def grown(clique: list[int], candidates: list[int]) -> list[int]:
        for other in candidates:
            if neighbours[other].issuperset(clique):
                clique.append(other)
        return clique

    cliques: list[list[int]] = [[]]
    for item, others in enumerate(neighbours):
        clique = [other for other in cliques[-1] if other in others]
        if len(clique) == len(cliques[-1]):
            cliques.pop()
        # With streams, a buffer's earlier neighbours need not conflict with each other.
        is_partial = len(clique) < sum(other < item for other in others)
        if is_partial and spend(len(others) * len(clique) / _MEMBERS_IN_A_STEP):
            heaviest = sorted(others, key=lambda other: (-sizes[other], other))
            earlier = [other for other in heaviest if other < item]
            held = set(grown(clique, earlier))
            if left_out := [other for other in earlier if other not in held]:
                cliques += [grown([item, left_out[0]], candidates) for candidates in (earlier, heaviest)]
        cliques.append([*clique, item])
    return cliques


class _Problem:
    """What all attempts share."""

    def __init__(self, sizes: Sequence[int], conflicts: _Conflicts, cliques: list[list[int]]) -> None:
        self.sizes = np.array(sizes, np.int64)
        self.neighbours = [np.array(others, np.intp) for others in conflicts]
        self.members = np.concatenate(cliques)  # those of clique c begin at starts[c]
        self.starts = np.cumsum([0, *map(len, cliques)])
        self.loads = np.add.reduceat(self.sizes[self.members], self.starts[:-1])
        self.failures = np.ones(len(cliques))  # 1 more for each dead end, fading between attempts
        cliques_of: list[list[int]] = [[] for _ in sizes]
        for index, clique in enumerate(cliques):
            for item in clique:
                cliques_of[item].append(index)
        self.cliques_of = [np.array(indices) for indices in cliques_of]
        self.first_clique = [indices[0] for indices in cliques_of]
        self.last_clique = [indices[-1] for indices in cliques_of]


class _Attempt:
    """One try at stacking every buffer under a ceiling. A buffer always goes above its placed neighbours."""

    def __init__(self, problem: _Problem, generator: random.Random) -> None:
        count, noise = len(problem.sizes), generator.random()
        self.problem = problem
        self.ceiling = 0
        # Long-lived buffers go first, since they need the widest level ground.
        self.priority = np.array([len(cliques) * (1 + noise * generator.random()) for cliques in problem.cliques_of])
        self.clock = itertools.count()
        self.placed: dict[int, int] = {}  # each with its time on the clock
        self.top = np.zeros(count, np.int64)  # 0 until placed
        self.low = np.zeros(count, np.int64)  # with `blame`, each buffer's _Bound
        self.blame: list[Collection[int]] = [()] * count
        self.learnt: dict[int, list[_Bound]] = {}  # from dead ends; each holds while those it blames stay in place
        self.room = -problem.loads  # the highest offset at which a clique's remaining buffers can begin
        self.rank = np.zeros(len(problem.loads))  # the least is served next; -1 marks a dead end
        self.moved: list[int] = []  # the buffers whose cliques must be ranked again

    def run(self, ceilings: Sequence[int], patience: int, spend: _Spend) -> list[int] | None:
        """The offsets, unless the ceilings or the budget run out. Each ceiling takes over where the last got stuck."""
        for ceiling in ceilings:
            self.room += ceiling - self.ceiling
            self.ceiling = ceiling
            outdated, self.learnt = self.learnt, {}
            for item in outdated.keys() - self.placed:
                self.low[item], self.blame[item] = self._bound(item)
            self.moved = list(range(len(self.top)))
            if self._stack(patience, spend):
                return (self.top - self.problem.sizes).tolist()
            if not spend(0):
                break
        return None

    def _stack(self, patience: int, spend: _Spend) -> bool:
        """Places the remaining buffers, or gives up after `patience` dead ends without getting further."""
        problem = self.problem
        furthest = dead_ends = 0
        while len(self.placed) < len(problem.sizes):
            if not spend(self._rank_cliques()):
                return False
            clique = self.rank.argmin()
            members = problem.members[problem.starts[clique] : problem.starts[clique + 1]]
            if self.rank[clique] >= 0:
                lows = self.low[members]
                lowest = members[lows == lows.min()]
                self._put(int(lowest[self.priority[lowest].argmax()]))
            else:
                problem.failures[clique] += 1
                dead_ends = 1 if len(self.placed) > furthest else dead_ends + 1
                furthest = max(furthest, len(self.placed))
                if dead_ends > patience or not self._backtrack(members.tolist(), spend):
                    return False
        return True

    def _rank_cliques(self) -> float:
        """Rank cliques by level, and then by slack and past failures. Returns the cost in steps."""
        problem = self.problem
        first = min(map(problem.first_clique.__getitem__, self.moved))
        end = max(map(problem.last_clique.__getitem__, self.moved)) + 1
        self.moved.clear()
        starts = problem.starts[first:end]
        members = problem.members[starts[0] : problem.starts[end]]
        level = np.minimum.reduceat(self.low.take(members), starts - starts[0])
        slack = self.room[first:end] - level
        tie_break = (slack / (2 * self.ceiling) + 0.005) / problem.failures[first:end]  # under 1
        self.rank[first:end] = np.where(level == _PLACED, np.inf, np.where(slack < 0, -1, level + tie_break))
        return 1 + len(members) / _MEMBERS_IN_A_STEP

    def _put(self, item: int) -> None:
        size, others = self.problem.sizes[item], self.problem.neighbours[item]
        top = self.top[item] = self.low[item] + size
        raised = others[self.low[others] < top]
        self.low[raised] = top
        self.low[item] = _PLACED
        self.moved.append(item)
        for other in raised.tolist():
            self.blame[other] = (item,)
            self.moved.append(other)
        self.room[self.problem.cliques_of[item]] += size
        self.placed[item] = next(self.clock)

    def _backtrack(self, members: list[int], spend: _Spend) -> bool:
        """Takes back the last placement that led a clique to its dead end, and rules out its repetition."""
        sizes = self.problem.sizes
        culprits = {culprit for item in members if item not in self.placed for culprit in self.blame[item]}
        while culprits:
            item = max(culprits, key=self.placed.__getitem__)
            removed = self._remove(item)
            spend(len(removed) / 2)
            culprits = (culprits - removed).union(self.blame[item])
            # If it cannot lie where it did, it must lie on a neighbour that is yet to be placed.
            others = self.problem.neighbours[item]
            low = int((self.low[others] + sizes[others]).min(initial=_PLACED))
            if low + sizes[item] <= self.ceiling:
                bound = max(low, int(self.low[item])), culprits
                self.low[item], self.blame[item] = bound
                self.learnt.setdefault(item, []).append(bound)
                return True
        return False

    def _remove(self, item: int) -> set[int]:
        """Removes a buffer and all that lie above it, with the bounds that they caused. Returns those removed."""
        problem = self.problem
        removed, pending, affected = {item}, [item], {item, *self.learnt}
        while pending:
            item = pending.pop()
            others = problem.neighbours[item]
            affected.update(others.tolist())
            above = set(others[self.top[others] > self.top[item]].tolist()) - removed
            removed |= above
            pending += above
            self.top[item] = 0
            self.room[problem.cliques_of[item]] -= problem.sizes[item]
            del self.placed[item]
        for bounds in self.learnt.values():
            bounds[:] = [bound for bound in bounds if removed.isdisjoint(bound[1])]
        for item in affected.difference(self.placed):
            if item in removed or not removed.isdisjoint(self.blame[item]):
                self.low[item], self.blame[item] = self._bound(item)
                self.moved.append(item)
        return removed

    def _bound(self, item: int) -> _Bound:
        bounds: list[_Bound] = [(0, ())]
        if len(others := self.problem.neighbours[item]):
            highest = int(others[self.top[others].argmax()])
            bounds.append((int(self.top[highest]), (highest,)))
        return max(bounds + self.learnt.get(item, []), key=operator.itemgetter(0))
