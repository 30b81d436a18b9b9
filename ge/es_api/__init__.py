"""The op API: `es_all` has a function for each op, and a `GraphBuilder` records them without tracing a function."""

from ge.es_api import es_all
from ge.es_api.builder import GraphBuilder

__all__ = ["GraphBuilder", "es_all"]
