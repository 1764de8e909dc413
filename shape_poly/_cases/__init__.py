"""A function and its specs in, traced cases out; and why a function cannot be traced."""
