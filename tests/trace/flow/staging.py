"""Checking that loops and branches are staged, and not merely right by some other way."""

from unittest import mock

from ge.errors import UnsupportedError
from ge.trace.flow.stager import LAST_SETBACK, Stager
from ge.trace.jit import Jitted
from tests.trace.state import twins


def fail_if_called_plainly(jitted, differences):
    """For `Jitted._explain`. To call a function as it is would hide a fault, unless that ends in its own error."""
    if "called as it is" in differences.get("a run", ""):
        raise UnsupportedError(differences["a run"])


def staged(program=None, *, compilations=1):
    """As `twins`, and nothing may be unrolled or speculated for want of a way to stage it."""
    if program is None:
        return lambda program: staged(program, compilations=compilations)
    set_back, causes = Stager.set_back, []

    def watched(stager, construct, cause, may_peel=False):
        set_back(stager, construct, cause, may_peel)
        causes.extend([f"{construct}: {cause}"] * (stager.setbacks(construct) >= LAST_SETBACK))

    def test():
        with (
            mock.patch.object(Stager, "set_back", watched),
            mock.patch.object(Jitted, "_explain", fail_if_called_plainly),
        ):
            twins.check(program, compilations)
        assert not causes

    return test
