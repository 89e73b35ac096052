"""Gymnasium environments: making them, changing their physics and playing episodes in them."""
