"""Optional replacements for the functions of JAX that fail on a symbolic size."""
