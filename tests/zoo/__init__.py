"""Unchanged models and layers of other libraries, with random weights. See `make test-zoo`."""
