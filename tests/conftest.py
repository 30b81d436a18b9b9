import os
import sys
import tempfile
from types import ModuleType
from unittest import mock

import pytest
from hypothesis import settings

from ge.ops.core.operands import OPS
from ge.support import plugins
from tests.marks import LACKS_ONNXRUNTIME

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def skip_without_onnxruntime(name):
    if name.startswith("_"):  # as tools that inspect every module ask
        raise AttributeError(name)
    pytest.skip("ONNX Runtime has no build for this Python")


# A test skips where it first asks this oracle, so the other tests of its file still run.
if LACKS_ONNXRUNTIME:
    sys.modules["onnxruntime"] = absent = ModuleType("onnxruntime")
    absent.__getattr__ = skip_without_onnxruntime


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache():
    """Tests neither rely on the user's cache nor fill it, unless GE_CACHE_DIR asks for that. Nor use their secret."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GE_CACHE_DIR", os.environ.get("GE_CACHE_DIR") or folder)
        patch.setenv("XDG_STATE_HOME", folder)
        yield


@pytest.fixture
def own_plugins():
    """The test's plug-ins, passes and custom ops end with it. It starts with the ops that test modules have defined."""
    plugins.refresh()  # an earlier test may have left its files loaded
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(OPS):
        patch.setattr(plugins, "shared", plugins.Plugins(ops=dict(plugins.shared.ops)))
        yield
        plugins.unload()
