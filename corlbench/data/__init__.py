"""Datasets: reading and writing Minari, and rolling out behaviour policies."""
