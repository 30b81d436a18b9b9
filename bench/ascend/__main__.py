"""Fit the chips' constants, and print their errors, for docs/performance.md. It takes about a minute and 4 GB.

usage: python -m bench.ascend [--all]    (--all lists every timing, and not only the worst)

The exit status is 1 if a target is missed, or if ge/device/ascend/soc.py holds other constants.
"""

import itertools
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from bench.ascend import timings
from bench.ascend.fit import COVERAGE, Case, CrossValidation, Intervals, fit, group
from bench.ascend.timings import Timing
from ge.device.ascend import soc
from ge.device.ascend.soc import Calibration, Interval

TARGET, FAMILY_TARGET = 0.11, 0.2  # for the median error of all timings, and of each family of networks
_COVERAGE_SLACK = 0.05
_WORST = 8


def _table(titles: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _median(errors: Mapping[Timing, float], chosen: Iterable[Timing]) -> float:
    return statistics.median(abs(errors[timing]) for timing in chosen)


def _split(chosen: Iterable[Timing], key: Callable[[Timing], str]) -> dict[str, list[Timing]]:
    return {name: list(part) for name, part in itertools.groupby(sorted(chosen, key=key), key)}


def _show_constants(cases: Sequence[Case], intervals: Intervals) -> list[str]:
    """Print what soc.py should hold, and return the names of what it has wrong."""
    constants = fit(cases)
    rows = ((name, *values, *intervals.validated.get(name, intervals.wide)) for name, values in constants.items())
    _table(("Chip", *Calibration._fields, *Interval._fields), rows)
    halves = (case for case in cases if case.timing.precision == "fp16")
    seen = {c.timing: c.estimated_us(constants[group(c.timing.soc)]) / c.timing.measured_us - 1 for c in halves}
    print(f"With no family left out, the median error is {_median(seen, seen):.1%}.\n")
    return ["UNVALIDATED"] * (intervals.wide != soc.UNVALIDATED) + [
        chip.name
        for chip in soc.SOCS
        if constants.get(group(chip.name), chip.calibration) != chip.calibration
        or intervals.validated.get(chip.name) != chip.interval
    ]


def show(cases: Sequence[Case], count: int = _WORST) -> bool:
    """Print the comparison, and return whether all is well."""
    validation = CrossValidation(cases)
    stale, estimates = _show_constants(cases, validation.intervals()), validation.estimates()
    errors = {timing: estimate / timing.measured_us - 1 for timing, estimate in estimates.items()}
    halves = [timing for timing in errors if timing.precision == "fp16"]
    families = _split(halves, lambda t: t.family)
    intervals = {family: validation.intervals(family) for family in families}

    def coverage(part: Sequence[Timing]) -> float:
        return statistics.mean(intervals[t.family].holds(t, estimates[t]) for t in part)

    def summary(part: Sequence[Timing]) -> list[object]:
        found = [errors[timing] for timing in part]
        extremes = f"{min(found):+.0%} to {max(found):+.0%}"
        return [len(part), f"{_median(errors, part):.1%}", extremes, f"{coverage(part):.0%}"]

    for title, parts in {
        "Family left out": families | {"All": halves},
        "Chip": _split(halves, lambda t: group(t.soc)),
        "Networks": _split((t for t in halves if t.is_network), lambda t: "Batch 1" if t.batch == 1 else "Larger"),
        "Never fitted": _split((t for t in errors if t.precision != "fp16"), lambda t: f"{t.family}, {t.precision}"),
    }.items():
        rows = ((name, *summary(part)) for name, part in parts.items())
        _table((title, "Timings", "Median error", "Range", "Within the interval"), rows)
    worst = sorted(errors, key=lambda timing: -abs(errors[timing]))[:count]
    _table(
        ("Timing", "Chip", "Measured µs", "Estimated µs", "Error"),
        (
            (f"{t}{' (suspect)' * t.is_suspect}", t.soc, round(t.measured_us), round(estimates[t]), f"{errors[t]:+.0%}")
            for t in worst
        ),
    )
    missed = [name for name, part in families.items() if part[0].is_network and _median(errors, part) > FAMILY_TARGET]
    missed += ["the median error"] * (_median(errors, halves) > TARGET)
    missed += ["the intervals"] * (abs(coverage(halves) - COVERAGE) > _COVERAGE_SLACK)
    if missed:
        print(f"The target is missed for {', '.join(missed)}.")
    if stale:
        print(f"ge/device/ascend/soc.py has other constants for {', '.join(stale)}.")
    return not missed and not stale


def main(arguments: list[str]) -> int:
    if set(arguments) - {"--all"}:
        print(__doc__)
        return 0 if {"-h", "--help"} & set(arguments) else 2
    by_graph = sorted(timings.read(), key=lambda timing: (timing.model, timing.has_aipp, timing.shape))
    cases = [Case.of(timing, timings.tasks(timing)) for timing in by_graph]
    return 0 if show(cases, len(cases) if arguments else _WORST) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
