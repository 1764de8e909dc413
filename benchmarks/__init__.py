"""Benchmarks beside other libraries. README.md here has the commands."""

import os

# JAX reads this when it opens a GPU. By default it takes most of the memory, which PyTorch needs.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
