"""A compiled model, its report, and the `.om` format."""
