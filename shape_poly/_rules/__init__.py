"""Comparisons and shape rules for concrete and symbolic dimensions."""
