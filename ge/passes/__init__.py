"""The rewrite engine and the built-in passes."""
