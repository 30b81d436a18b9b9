"""The cost model against published timings of real cards. Run it with `python -m bench.ascend`."""
