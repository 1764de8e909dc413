"""`jit`: which axes vary, their buckets, and the programs that have been compiled."""
