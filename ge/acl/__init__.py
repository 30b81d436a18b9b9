"""pyACL on emulated devices. Scripts import it as `acl`.

Its state has these owners, which a test can replace: `contexts.runtime`, `handles.table`, `memory.heap`,
`memory.loans`, `ordering.shared` and `streams.threads`.
"""

from functools import partial

from ge.acl import base, mdl, rt, util
from ge.acl.base import *  # noqa: F403
from ge.acl.calls import not_provided

__all__ = ["mdl", "rt", "util"]
__all__ += base.__all__

__getattr__ = partial(not_provided, "acl")
