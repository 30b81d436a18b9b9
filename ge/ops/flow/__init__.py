"""GE ops for branches, loops, assertions, variables and calls of users' code."""
