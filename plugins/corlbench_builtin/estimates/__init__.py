"""Estimating a policy's return from a log, and testing on that log whether the estimates can be trusted."""
