"""Rows of logits or weights: checking, normalising, summing, indexing and searching them."""
