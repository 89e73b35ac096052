"""The plots. Importing them loads matplotlib, which is slow."""
