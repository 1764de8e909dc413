"""Everything that depends on JAX's internals, and nothing else."""
