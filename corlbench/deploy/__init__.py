"""Trained policies, out of a run's folder and into use."""
