"""Planning: the order of tasks, their streams, and the places of buffers in HBM."""
