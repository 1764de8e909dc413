"""Specs, constraints, tracing by cases, and refusals."""
