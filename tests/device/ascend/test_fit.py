"""The calibration's held-out figures, on timings that are made up."""

import pytest

from bench.ascend import fit
from bench.ascend.timings import Timing
from ge.device.ascend.work import Work


def cases(slowdown):
    """Networks of empty tasks that take 30 µs to start and 4 µs each. Only VGG's timings have the `slowdown`."""
    for model, counts in {"ResNet-18": (5, 40), "GoogLeNet": (10, 80), "BERT-base": (3, 60), "VGG-16": (20,)}.items():
        for count in counts:
            us = (30 + 4 * count) * (slowdown if model == "VGG-16" else 1)
            timing = Timing(model, (count,), 1, "Ascend310", us, True, False, "fp16", False, False)
            yield fit.Case.of(timing, [Work(("v",), "vector")] * count)


def test_a_family_moves_neither_its_own_estimate_nor_its_interval():
    plain, slow = (fit.CrossValidation(list(cases(slowdown))) for slowdown in (1, 3))
    (us,), (slow_us,) = ([us for t, us in side.estimates().items() if t.family == "VGG"] for side in (plain, slow))
    assert us == slow_us == pytest.approx(110, rel=0.05)
    assert plain.intervals("VGG") == slow.intervals("VGG")
    assert plain.intervals().wide.high < 1.2 < 2.8 < slow.intervals().wide.high
