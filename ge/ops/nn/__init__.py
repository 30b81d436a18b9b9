"""GE ops for the layers of neural networks."""
