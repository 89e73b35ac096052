"""Scenario files: reading them, changing them from the command line, and expanding them into combinations."""
