"""Passes that change dtypes: the precision modes and int8 weights."""
