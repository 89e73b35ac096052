"""Tuning with Optuna: the same number of trials for every row, on seeds that are never reported.

A study is not stored. Its sampler is seeded and its cells are, so a repeated command replays it and goes on.
"""
