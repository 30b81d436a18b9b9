from tests.frontends.layering import numpy_layer_serves_only_users  # noqa: F401
