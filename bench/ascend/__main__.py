"""Fit the chips' constants, and print the tables of docs/device.md. It takes about two minutes and 4 GB.

usage: python -m bench.ascend [--all]    (--all lists every timing, and not only the worst)

The exit status is 1 if the median error is above the target, or if ge/device/ascend/soc.py holds other constants.
"""

import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence

from bench.ascend import timings
from bench.ascend.fit import Case, fit, group, held_out
from bench.ascend.timings import Timing
from ge.device.ascend import soc
from ge.device.ascend.soc import Calibration

TARGET = 0.2
_WORST = 8


def _table(titles: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _summary(errors: Mapping[Timing, float], chosen: Iterable[Timing]) -> list[object]:
    found = [errors[timing] for timing in chosen]
    median = statistics.median(map(abs, found))
    return [len(found), f"{median:.1%}", f"{min(found):+.0%} to {max(found):+.0%}"]


def show(cases: Sequence[Case], count: int = _WORST) -> bool:
    """Print the comparison, and return whether all is well."""
    constants, estimates = fit(cases), held_out(cases)
    errors = {timing: estimate / timing.measured_us - 1 for timing, estimate in estimates.items()}
    _table(("Chip", *Calibration._fields), ((name, *values) for name, values in constants.items()))
    for title, key in (("Family left out", lambda t: t.family), ("Chip", lambda t: group(t.soc))):
        parts = {name: [t for t in errors if key(t) == name] for name in sorted(set(map(key, errors)))}
        rows = ((name, *_summary(errors, part)) for name, part in (parts | {"All": list(errors)}).items())
        _table((title, "Timings", "Median error", "Range"), rows)
    worst = sorted(errors, key=lambda timing: -abs(errors[timing]))[:count]
    _table(
        ("Timing", "Chip", "Measured µs", "Estimated µs", "Error"),
        (
            (f"{t}{' (suspect)' * t.is_suspect}", t.soc, round(t.measured_us), round(estimates[t]), f"{errors[t]:+.0%}")
            for t in worst
        ),
    )
    seen = (case.estimated_us(constants[group(case.timing.soc)]) / case.timing.measured_us - 1 for case in cases)
    print(f"With no family left out, the median error is {statistics.median(map(abs, seen)):.1%}.")
    stale = [chip.name for chip in soc.SOCS if constants.get(group(chip.name), chip.calibration) != chip.calibration]
    if stale:
        print(f"ge/device/ascend/soc.py has other constants for {', '.join(stale)}.")
    return statistics.median(map(abs, errors.values())) <= TARGET and not stale


def main(arguments: list[str]) -> int:
    if set(arguments) - {"--all"}:
        print(__doc__)
        return 0 if {"-h", "--help"} & set(arguments) else 2
    by_graph = sorted(timings.read(), key=lambda timing: (timing.model, timing.has_aipp, timing.shape))
    cases = [Case.of(timing, timings.tasks(timing)) for timing in by_graph]
    return 0 if show(cases, len(cases) if arguments else _WORST) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
