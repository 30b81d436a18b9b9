"""Staging: turning Python's branches and loops into `If` and `ForRange` ops, which are traced once."""
