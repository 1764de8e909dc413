"""Programs: their cases and weights, calls, and the file. It needs no solver and no patch."""
