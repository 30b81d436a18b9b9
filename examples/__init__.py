"""Programs that use ge on real models."""
