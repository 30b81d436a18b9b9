"""A compiled model, and its report."""
