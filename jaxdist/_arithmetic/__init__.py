"""Rounding, weighted averages and convolutions."""
