"""The emitters of matrix products and attention, around their register tiles."""
