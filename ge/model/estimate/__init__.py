"""A model's report: its memory, and its tasks with their estimated times on a chip."""
