"""`ge.ais_bench`, under the names that Ascend scripts import. `python -m ais_bench` is its command."""
