import pytest

from ge.device import host
from tests.marks import heavy

NARROW = "sse4" if host.target().is_x86 else None  # other processors' own vectors have four lanes


@pytest.fixture(params=["native", *([heavy(NARROW)] if NARROW else [])])
def every_target(request, monkeypatch):
    """Runs a test for this CPU, and for one with four lanes, no FMA and no half-float instructions."""
    monkeypatch.setenv("GE_CPU_TARGET", request.param)
