"""Settles claims about sizes, with bounds where they do and with z3 where they do not."""
