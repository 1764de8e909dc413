"""Programs: their cases and weights, calls, padding, checks, and the file."""
