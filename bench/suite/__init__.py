"""What `python -m bench` times, and how each engine runs it."""
