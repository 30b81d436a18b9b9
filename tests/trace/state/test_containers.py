"""Lists, dicts and their like that outlive a call."""

import bisect
import heapq
import itertools
import operator
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest

from tests.trace.state.twins import check, outcome, ramp, twins


@twins(compilations=1)
def test_a_history_grows_without_compiling(jit):
    history = {"loss": []}

    @jit
    def step(x):
        history["loss"].append(x.sum())
        return history["loss"][-1]

    for k in range(5):
        yield step(ramp() + k)


def _augmented(items, x):
    items += [x]
    items *= 2


def _swapped(items, x):
    items[0], items[-1] = items[-1], items[0]


def _unpacked(items, x):
    first, *rest = items
    return first, rest


def _sliced(items, x):
    items[:1] = [x, x]
    del items[-1]


def _grown_in_a_loop(items, x):
    for count, _ in enumerate(items):
        if count == 0:
            items.append(x)
    return count


def _matched(items, x):
    match items:
        case [first, *_]:
            return first


def _into_a_local(items, x):
    local = [0]
    local += items
    local[:1] = items
    local.extend(items)
    return local


ON_LISTS = {
    "augmented": _augmented,
    "swapped": _swapped,
    "unpacked": _unpacked,
    "sliced": _sliced,
    "grown in a loop": _grown_in_a_loop,
    "matched": _matched,
    "into a local": _into_a_local,
    "queue": lambda items, x: (items.append(x), items.pop(0)),
    "insert and reverse": lambda items, x: (items.insert(1, x), items.reverse()),
    "clear": lambda items, x: (items[-1], items.clear(), items.append(x), len(items)),
    "concatenated": lambda items, x: ([x] + items, items + items, 2 * items, [*items], items[::-1]),  # noqa: RUF005
    "compared": lambda items, x: ([1, 2] == items, [items] == [[1, 2]], 2 in items, items < [1, 3]),  # noqa: SIM300
    "sorted": lambda items, x: (sorted(items, reverse=True), items.sort(key=operator.neg), max(items), sum(items)),
    "starred": lambda items, x: (max(*items), np.zeros(items).shape, x[items[0] :]),
    "as text": lambda items, x: (f"{items}", str(items), "%s" % items, ",".join(map(str, items))),  # noqa: UP031
    "as an array": lambda items, x: (np.array(items), np.mean(items), x[:1] * items, np.ones(1) * items),
    "as an index": lambda items, x: (np.arange(9)[items], np.arange(9).take(items), np.tile(x, 3)[items]),
    "heap": lambda items, x: (heapq.heappush(items, 0), heapq.heappop(items), bisect.insort(items, 2)),
    "itertools": lambda items, x: list(itertools.chain(itertools.accumulate(items), itertools.pairwise(items))),
    "itself": lambda items, x: (items, items.copy(), type(items) is list, isinstance(items, list)),
    "out of range": lambda items, x: items[2],
}


@pytest.mark.parametrize("name", ON_LISTS)
def test_lists(name):
    def program(jit):
        f = jit(ON_LISTS[name])
        for items in ([1, 2], [2, 1], [3, 2, 1]):
            yield outcome(f, items, ramp())

    check(program)


def _renamed(table, x):
    table["c"] = table.pop("a")
    del table["b"]
    table["b"] = x


def _merged(table, x):
    table |= {"c": x}
    return {"z": 0} | table, {**table}, dict(table, d=1)


def _matched_keys(table, x):
    match table:
        case {"a": a, **rest}:
            return a, rest


def _counted(table, x):
    table[x.ndim] = table.get(x.ndim, 0) + 1
    return len(table), list(table)


ON_DICTS = {
    "renamed": _renamed,
    "merged": _merged,
    "matched": _matched_keys,
    "counted": _counted,
    "spread": lambda table, x: ({**table}, (lambda a, b, **rest: a - b)(**table), {"z": 0} | table),
    "spread alone": lambda table, x: (lambda **all: all)(**table),
    "updated": lambda table, x: (table.update(a=x), table.setdefault("c", []), table.popitem()),
    "views": lambda table, x: (list(table.items()), sum(table.values()), table.keys() & {"a"}, [*reversed(table)]),
    "compared": lambda table, x: ({"a": 1, "b": 2} == table, bool(table), "c" in table),  # noqa: SIM300
    "as text": lambda table, x: ("{a} {b}".format(**table), "{a}".format_map(table), "%(b)d" % table),  # noqa: UP031
    "best key": lambda table, x: max(table, key=table.get),
    "missing": lambda table, x: table["c"],
    "chained": lambda table, x: ChainMap({"a": 5}, table)["b"],
}


@pytest.mark.parametrize("name", ON_DICTS)
def test_dicts(name):
    def program(jit):
        f = jit(ON_DICTS[name])
        for table in ({"a": 1, "b": 2}, {"b": 1, "a": 2}, {"a": 3, "b": 2, "c": 1}):
            yield outcome(f, table, ramp())

    check(program)


@twins
def test_collections(jit):
    window, groups, counts, recent, seen = deque(maxlen=2), defaultdict(list), Counter(), OrderedDict(), set()

    @jit
    def note(name, x):
        window.append(x)
        groups[name].append(x)
        counts[name] += 1
        recent[name] = x
        recent.move_to_end(name)
        seen.add(name)
        return len(window), window[0], counts.most_common(1), next(iter(recent))

    for name in "abaa":
        yield note(name, ramp())


@twins(compilations=2)
def test_keys_and_indices_that_change(jit):
    by_step, slots = {}, [None] * 6

    @jit
    def note(step, x):
        by_step[step] = by_step[f"step {step}"] = slots[step] = x * 2

    for step in range(6):
        yield note(step, ramp())


@twins
def test_a_store_keeps_its_place_among_the_keys(jit):
    @jit
    def f(table, key):
        table["first"] = 1
        table[key] = 2
        table["first"] = 3
        return table.get(0)

    for key in (0, 1, 0):
        yield f({}, key)


@twins
def test_two_names_that_are_sometimes_one_list(jit):
    @jit
    def f(a, b):
        a.append(1)
        return len(b)

    p, q = [], []
    for pair in ((p, q), (p, p), (q, p), (q, q)):
        yield f(*pair)


@twins
def test_items_that_are_sometimes_one_object(jit):
    rows = [[0], [0], [0]]

    @jit
    def f(i, j):
        rows[i].append(1)
        return len(rows[j])

    for pair in ((0, 1), (1, 1), (2, 0), (2, 2)):
        yield f(*pair)


@twins
def test_containers_that_the_function_makes_are_new_at_each_call(jit):
    @jit
    def f(x):
        shared = [np.zeros(2)]
        return {"a": shared, "b": shared, "c": {1, 2}, "d": deque([x], 2), "e": bytearray(2)}

    for _ in range(3):
        yield (made := f(ramp()))
        made["a"][0] += 1
        made["c"].add(3)


@twins
def test_a_value_that_is_stored_back_is_still_stored(jit):
    state = {"flag": True, "count": 0}

    @jit
    def reset():
        state["flag"], state["count"] = True, 0

    for _ in range(2):
        yield reset()
        state.update(flag=False, count=4)


@twins
def test_a_tuple_of_lists_is_the_same_tuple(jit):
    pair = ([], ramp())
    f = jit(lambda: pair)
    yield f() is pair


@twins
def test_bytearrays_are_live(jit):
    flags = bytearray([1, 2])
    f = jit(lambda x: x * flags[0])
    yield f(ramp())
    flags[0] = 3
    yield f(ramp())
