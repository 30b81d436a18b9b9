import importlib

import pytest


@pytest.fixture(scope="session")
def oracle():
    """Importing TensorFlow takes seconds, so the default tests do not."""
    return importlib.import_module("tests.frontends.tensorflow.oracle")
