"""Programs, and loading, checking and running them."""
