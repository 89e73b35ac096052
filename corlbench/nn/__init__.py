"""Networks and action distributions for algorithms."""
