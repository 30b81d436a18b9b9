"""Fitting a chip's `Calibration` to timings, and testing it on the families of models that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from bench.ascend.timings import Timing
from ge.device.ascend import cost, l2, soc, timeline
from ge.device.ascend.soc import Calibration
from ge.device.ascend.work import Work

# Where a constant stays if the timings say little about it. The launch lies between the 2 and 5 µs that Huawei's
# msmodeling assumes, and the shares of the cube and of memory are its defaults.
PRIOR = Calibration(launch_us=3.0, cube=0.7, vector=0.5, l2=0.5, memory=0.6)
_LEAST, _MOST = Calibration(1.0, 0.2, 0.2, 0.2, 0.2), Calibration(20.0, 1.0, 1.0, 1.0, 1.0)
_PRIOR_WEIGHT = 0.5  # of a constant's logarithm, against that of one timing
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
        traffic, spans = l2.memory_traffic(tasks, chip.l2_bytes), timeline.simulate(tasks, chip)
        demands = np.array([cost.demand(task, nbytes, chip) for task, nbytes in zip(tasks, traffic, strict=True)])
        overlap = max(span.end_us for span in spans) / sum(span.alone_us for span in spans)
        return cls(timing, tasks, cost.Demand(*demands.T), overlap)

    def estimated_us(self, calibration: Calibration) -> float:
        """The estimate that the report would give."""
        chip = soc.lookup(self.timing.soc)._replace(calibration=calibration)
        return max(span.end_us for span in timeline.simulate(self.tasks, chip))

    def quick_us(self, calibration: Calibration) -> float:
        """An approximation of `estimated_us` that builds no timeline."""
        busy = cost.overlapped(cost.sustained(self.demands, calibration))
        return float(self.overlap * (calibration.launch_us * self.demands.launches + busy).sum())


def group(name: str) -> str:
    """The name of a chip's set of constants. The 910B series has one design, and so shares a set."""
    return name.rstrip("1234") if name.startswith("Ascend910B") else name


def _fit(cases: Sequence[Case], prior: Calibration) -> Calibration:
    start, measured = np.log(prior), np.log([case.timing.measured_us for case in cases])

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        calibration = Calibration(*np.exp(logarithms))
        errors = np.log([case.quick_us(calibration) for case in cases]) - measured
        return np.concatenate([errors, _PRIOR_WEIGHT * (logarithms - start)])

    found = least_squares(residuals, start, bounds=np.log([_LEAST, _MOST]), loss="soft_l1", f_scale=_OUTLIER)
    return Calibration(*(float(f"{value:.2g}") for value in np.exp(found.x)))


def fit(cases: Sequence[Case]) -> dict[str, Calibration]:
    """The constants of each group. One set is fitted to all chips first, and each group's starts from that."""
    fitted = [case for case in cases if case.timing.is_fitted]
    common = _fit(fitted, PRIOR)
    groups = sorted({group(case.timing.soc) for case in fitted})
    return {name: _fit([case for case in fitted if group(case.timing.soc) == name], common) for name in groups}


def held_out(cases: Sequence[Case]) -> dict[Timing, float]:
    """Each timing's estimate, with constants that have seen its family on no chip."""
    estimates = {}
    for family in dict.fromkeys(case.timing.family for case in cases):
        constants = fit([case for case in cases if case.timing.family != family])
        tested = (case for case in cases if case.timing.family == family)
        estimates.update({case.timing: case.estimated_us(constants[group(case.timing.soc)]) for case in tested})
    return estimates
