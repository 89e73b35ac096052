"""The algorithms, strategies, streams and metrics that ship with corlbench, as ordinary plugins."""
