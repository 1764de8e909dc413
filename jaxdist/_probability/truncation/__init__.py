"""Top-k, top-p and min-p: `Categorical.truncate`."""
