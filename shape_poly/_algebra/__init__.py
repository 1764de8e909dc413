"""Sizes as plain trees: their parser and their normal form. Nothing here imports JAX."""
