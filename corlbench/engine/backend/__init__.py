"""Making an update fast on this machine. Nothing here knows what the update computes."""
