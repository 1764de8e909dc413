"""Everything that leans on JAX's insides, and nothing else."""
