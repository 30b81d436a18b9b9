"""Fitting a chip's `Calibration` to timings, and testing it on the families of models that it has not seen."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from bench.ascend.timings import Timing
from ge.device.ascend import cost, l2, soc, timeline
from ge.device.ascend.soc import Calibration, Interval
from ge.device.ascend.work import Work

# Where a constant stays if the timings say little about it. The launch lies between the 2 and 5 µs that Huawei's
# msmodeling assumes, and the shares of the cube and of memory are its defaults. The start-up is a guess.
PRIOR = Calibration(startup_us=50.0, launch_us=3.0, cube=0.7, vector=0.5, l2=0.5, memory=0.6)
_LEAST, _MOST = Calibration(5.0, 1.0, 0.2, 0.2, 0.2, 0.2), Calibration(300.0, 20.0, 1.0, 1.0, 1.0, 1.0)
# The weights of a constant's logarithm against that of one timing: in the fit to all chips, and then in each chip's.
_PRIOR_WEIGHT, _COMMON_WEIGHT = 0.15, 0.3
COVERAGE = 0.8  # the share of timings that an interval is to hold
_OUTLIER = 0.15  # the error in a logarithm beyond which a timing counts linearly


class Case(NamedTuple):
    """A timing, with all that its estimate needs besides the constants."""

    timing: Timing
    tasks: Sequence[Work]
    demands: cost.Demand  # of arrays, with an entry for each task
    overlap: float  # the timeline's length over the sum of its tasks, with the prior's constants

    @classmethod
    def of(cls, timing: Timing, tasks: Sequence[Work]) -> Case:
        chip = soc.lookup(timing.soc)._replace(calibration=PRIOR)
        traffic, spans = l2.memory_traffic(tasks, chip.usable_l2_bytes), timeline.simulate(tasks, chip)
        demands = np.array([cost.demand(task, nbytes, chip) for task, nbytes in zip(tasks, traffic, strict=True)])
        overlap = (max(span.end_us for span in spans) - PRIOR.startup_us) / sum(span.alone_us for span in spans)
        return cls(timing, tasks, cost.Demand(*demands.T), overlap)

    def estimated_us(self, calibration: Calibration) -> float:
        """The estimate that the report would give."""
        chip = soc.lookup(self.timing.soc)._replace(calibration=calibration)
        return max(span.end_us for span in timeline.simulate(self.tasks, chip)) - self._hidden_us(calibration)

    def quick_us(self, calibration: Calibration) -> float:
        """An approximation of `estimated_us` that builds no timeline."""
        busy = cost.overlapped(cost.sustained(self.demands, calibration), soc.lookup(self.timing.soc))
        tasks_us = self.overlap * (calibration.launch_us * self.demands.launches + busy).sum()
        return float(tasks_us + calibration.startup_us - self._hidden_us(calibration))

    def _hidden_us(self, calibration: Calibration) -> float:
        return calibration.startup_us * self.timing.is_queued


def group(name: str) -> str:
    """The name of a chip's set of constants. The 910B series has one design, and so shares a set."""
    return name.rstrip("1234") if name.startswith("Ascend910B") else name


def _fit(cases: Sequence[Case], prior: Calibration, weight: float) -> Calibration:
    start, measured = np.log(prior), np.log([case.timing.measured_us for case in cases])

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        calibration = Calibration(*np.exp(logarithms))
        errors = np.log([case.quick_us(calibration) for case in cases]) - measured
        return np.concatenate([errors, weight * (logarithms - start)])

    found = least_squares(residuals, start, bounds=np.log([_LEAST, _MOST]), loss="soft_l1", f_scale=_OUTLIER)
    return Calibration(*(float(f"{value:.2g}") for value in np.exp(found.x)))


def fit(cases: Sequence[Case]) -> dict[str, Calibration]:
    """The constants of each group. One set is fitted to all chips first, and each group's starts from that."""
    fitted = [case for case in cases if case.timing.is_fitted]
    common = _fit(fitted, PRIOR, _PRIOR_WEIGHT)
    groups = sorted({group(case.timing.soc) for case in cases})
    return {
        name: _fit([case for case in fitted if group(case.timing.soc) == name], common, _COMMON_WEIGHT)
        for name in groups
    }


class Intervals(NamedTuple):
    validated: dict[str, Interval]  # of the chips that have fitted timings of networks
    wide: Interval

    @classmethod
    def of(cls, estimates: Mapping[Timing, float]) -> Intervals:
        """Each chip's is the least factor, either way, that holds `COVERAGE` of its float16 errors.

        The wide one holds every error, on any chip and at any precision.
        """
        ratios = {timing: timing.measured_us / estimate for timing, estimate in estimates.items()}
        validated = {}
        for name in sorted({timing.soc for timing in ratios if timing.is_fitted and timing.is_network}):
            factors = [max(ratio, 1 / ratio) for t, ratio in ratios.items() if t.soc == name and t.precision == "fp16"]
            factor = float(np.quantile(factors, COVERAGE, method="weibull"))  # which a further timing meets as often
            validated[name] = _rounded(1 / factor, factor)
        return cls(validated, _rounded(min(ratios.values()), max(ratios.values())))

    def holds(self, timing: Timing, estimate: float) -> bool:
        low, high = self.validated.get(timing.soc, self.wide) if timing.precision == "fp16" else self.wide
        return low * estimate <= timing.measured_us <= high * estimate


def _rounded(low: float, high: float) -> Interval:
    return Interval(math.floor(low * 100) / 100, math.ceil(high * 100) / 100)


class CrossValidation:
    """Leaves out one family at a time, on every chip."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._fit_without = functools.cache(lambda left: fit([c for c in cases if c.timing.family not in left]))

    def estimates(self, *unseen: str) -> dict[Timing, float]:
        """The estimates of all but the `unseen` families, with constants that have seen neither those nor their own."""
        return {
            case.timing: case.estimated_us(
                self._fit_without(frozenset([case.timing.family, *unseen]))[group(case.timing.soc)]
            )
            for case in self._cases
            if case.timing.family not in unseen
        }

    def intervals(self, *unseen: str) -> Intervals:
        """The intervals that the other families give. Neither their errors nor their constants come from `unseen`."""
        return Intervals.of(self.estimates(*unseen))
