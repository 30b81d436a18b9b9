"""The IR: dtypes, symbolic dimensions, constants, graphs and their text form."""
