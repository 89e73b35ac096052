"""The contracts that all other code meets at. Read these first."""
