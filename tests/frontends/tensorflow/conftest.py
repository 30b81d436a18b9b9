import importlib

import pytest

from tests.acl.conftest import context  # noqa: F401


@pytest.fixture(scope="session")
def oracle():
    """Importing TensorFlow takes seconds, so the default tests do not."""
    return importlib.import_module("tests.frontends.tensorflow.oracle")
