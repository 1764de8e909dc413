"""Exports a function, in JAX's format or as a `Program`, and checks an export."""
