"""Passes that are written in C++, with the headers in `ge/sdk`. Each is a `PatternFusionPass` that calls a library."""
