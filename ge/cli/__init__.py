"""The `ge` command."""
