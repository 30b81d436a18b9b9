"""The emitters of matrix products and attention, around one register tile."""
