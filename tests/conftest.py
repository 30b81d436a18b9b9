import os
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache():
    """Tests neither rely on the user's cache nor fill it, unless GE_CACHE_DIR asks for that."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GE_CACHE_DIR", os.environ.get("GE_CACHE_DIR") or folder)
        yield
