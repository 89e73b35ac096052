"""Learning from data that each seed collects itself."""
