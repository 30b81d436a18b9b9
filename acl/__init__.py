"""`ge.acl`, under the name that Ascend scripts import."""

import sys

from ge.acl import *  # noqa: F403
from ge.acl import __getattr__, mdl, rt, util  # noqa: F401

sys.modules.update({"acl.mdl": mdl, "acl.rt": rt, "acl.util": util})
