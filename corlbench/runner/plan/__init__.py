"""Turning a scenario into jobs: what identifies each cell, how seeds stack, and whether it all fits."""
