"""The Ascend chips, and the model that estimates their times."""
